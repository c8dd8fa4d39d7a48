//! The families that do nothing around their tables, and other long lists of names. Data only.

/// Values of `model_type` whose tables are tied unless the config says otherwise.
pub(super) const TIED: &str = "\
    albert bert bert-generation blip blip-2 blip_text_model bloom camembert canary cohere2_vision cohere_asr_v2 \
    convbert data2vec-text deberta deberta-v2 deepseek_vl deepseek_vl_hybrid distilbert electra encoder-decoder \
    ernie ernie4_5 ernie4_5_moe ernie4_5_vl_moe ernie4_5_vl_moe_text esm falcon falcon_mamba flaubert fnet glmasr \
    got_ocr2 gpt2 gpt_bigcode gpt_neo gpt_neox_japanese gte ibert instructblip instructblipvideo internvl janus \
    jetmoe jina_embeddings_v3 kimi_k25 lara_mini layoutlm led lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl lighton_ocr \
    longformer luke mamba megatron-bert minicpm_ocr mistral3 model2vec modernbert modernbert-decoder modernvbert \
    moonshine moss_transcribe_diarize mpnet mra mt5 neomme nomic_bert nystromformer openai-gpt opt ovis2 \
    paddleocr_vl paddleocr_vl_text perceiver prophetnet qwen2_5_omni qwen2_5_omni_text qwen2_5_omni_thinker \
    qwen3_asr qwen3_vl_moe qwen3_vl_moe_text roberta roberta-prelayernorm roc_bert roformer smollm3 \
    speech-encoder-decoder squeezebert starcoder2 vision-encoder-decoder xlm xlm-roberta xlm-roberta-xl xlnet xmod \
    yoso youtu zamba zamba2";

/// Those whose tables are not.
pub(super) const UNTIED: &str = "\
    apertus apertus1p5_text arcee aria aria_text audioflamingo3 axk1 axk2 bailing_hybrid bamba bitnet chatglm \
    codegen cohere_asr cosmos3_edge cosmos3_edge_text cosmos3_omni csm cwm dbrx deepseek_ocr2 deepseek_ocr2_text \
    deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 diffllama doge dots1 dots3_note_text emu3 emu3_text_model ergo \
    esmc eurobert evolla exaone4 exaone4_5 exaone_moe flex_olmo flint fuyu git glm glm4 glm4_moe glm4_moe_lite \
    glm4v_moe glm4v_moe_text glm5_next glm5_next_text glm_moe_dsa gpt_neox gpt_oss gptj helium hunyuan_v1_dense \
    hunyuan_v1_moe hy_v3 hy_v4 hy_v4_vl hy_v4_vl_text idefics2 idefics3 internlm2 jais2 jamba kimi_linear kolibri1 \
    laguna llama llama4 llama4_text llava llava_next llava_next_video llava_onevision llava_onevision1_5 \
    longcat_flash mamba2 mellum mimo_v2_flash minicpm5_moe minicpmv4_6 minicpmv4_7 minimax minimax_m2 minimax_m3_vl \
    minimax_m3_vl_text ministral ministral3 mistral mistral4 mixtral mllama mllama_text_model molmo3 molmo3_text \
    moonshine_streaming moshi musicflamingo nemo_speechlm nemotron nemotron_h nemotron_h_omni olmo olmo2 olmo3 \
    olmo_hybrid olmoe omniasr ovis2_5 persimmon phi phi3 phi4_multimodal phimoe pix2struct pix2struct_text_model \
    qianfan_ocr qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_audio qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_5 \
    qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_omni_moe_text qwen3_omni_moe_thinker \
    qwen3_vl qwen3_vl_text qwen4 qwen4_exp_text qwen4_moe qwen4_moe_text qwen4_text reformer rembert rwkv rwkv5 \
    rwkv6 rwkv7 seed_oss smolvlm solar_open stablelm step3p5 step3p7 ultrabert ultravbert unlimited_ocr \
    unlimited_ocr_text vibevoice vibevoice_asr video_llama_3 video_llava vipllava voxtral";

/// Values of `general.architecture` in GGUF.
pub(super) const GGUF: &str = "\
    apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bailingmoe3 bert bitnet bloom chatglm clef clip \
    cogvlm dbrx deci deepseek deepseek2 deepseek2-ocr deepseek32 deepseek4 dots1 dots3note dream ernie4_5 \
    ernie4_5-moe eurobert exaone exaone-moe exaone4 falcon glm-dsa glm4 glm4moe glm5-next gpt-oss \
    gpt2 gptneox grovemoe hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 hy_v4 internlm2 jais jais2 jamba jina-bert-v2 \
    jina-bert-v3 kimi-k3 kimi-linear laguna lfm2 lfm2moe llada llada-moe llama llama-embed llama4 maincoder mamba \
    mamba2 maple mellum mimo2 minimax-01 minimax-m2 minimax-m3 mistral3 mistral4 modern-bert mpt nanbeige nemotron \
    nemotron_h nemotron_h_moe neo-bert nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr \
    pangu-embedded phi2 phi3 phimoe plamo plamo2 plamo3 plm pockettts qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 \
    qwen35moe qwen3moe qwen3next qwen3tts qwen3vl qwen3vlmoe qwen4exp refact rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss \
    smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35 t5encoder wavtokenizer-dec xverse";

/// Wrappers that put a head of their own on a language model's layers, which has their logit scale and no cap.
pub(super) const WITH_OWN_HEAD: &str = "\
    aria audioflamingo3 blip cohere2_vision cosmos3_omni deepseek_ocr2 deepseek_vl deepseek_vl_hybrid emu3 exaone4_5 \
    fuyu gemma3 glm5_next glmasr got_ocr2 hy_v4_vl hyperclovax_vision_v2 idefics2 idefics3 internvl janus kimi_k25 \
    lfm2_vl lfm3_vl lighton_ocr llama4 llava llava_next_video llava_onevision llava_onevision1_5 minicpm_ocr \
    minicpmv4_6 minicpmv4_7 minimax_m3_vl mistral3 mllama molmo3 moss_transcribe_diarize musicflamingo nemo_speechlm \
    omniasr ovis2 ovis2_5 paddleocr_vl pix2struct qianfan_ocr qwen2_audio qwen3_5 qwen3_5_moe qwen3_asr \
    qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe smolvlm unlimited_ocr vibevoice vibevoice_asr video_llama_3 \
    video_llava vipllava voxtral";

"""Makes a tiny checkpoint of each family with transformers, runs it, and records its two ends.

Each folder of tests/fixtures/families gets config.json and model.safetensors as transformers saved them,
expected.safetensors, and, where llama.cpp has the family's head, model.gguf with the keys that its converter writes.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from real_fixtures import run
from safetensors.torch import save_file

FOLDER = Path(__file__).parent.parent / "tests/fixtures/families"
ROWS, WIDTH = 24, 16
IDS = torch.tensor([5, 23, 0, 11])
BASE = {
    "vocab_size": ROWS,
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
LLAMA = {"intermediate_size": 4, "num_key_value_heads": 1, "head_dim": 8}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
PER_LAYER = {**LLAMA, "vocab_size_per_layer_input": ROWS, "hidden_size_per_layer_input": 4, "num_kv_shared_layers": 0}
GEMMA3N = {**PER_LAYER, "laurel_rank": 2, "altup_num_inputs": 2, "activation_sparsity_pattern": [0.0]}
GEMMA4 = {**PER_LAYER, "global_head_dim": 8}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 4,
    "patch_size": 2,
}
QWEN35 = {**LLAMA, "layer_types": ["full_attention"], "use_cache": False}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 4,
    "num_heads": 1,
    "out_hidden_size": WIDTH,
    "patch_size": 2,
    "num_position_embeddings": 4,
}
MINICPM = {
    "intermediate_size": 4,
    "num_key_value_heads": 2,
    "kv_lora_rank": 4,
    "q_lora_rank": 4,
    "qk_nope_head_dim": 4,
    "qk_rope_head_dim": 4,
}
FALCON_H1 = {**LLAMA, "mamba_d_ssm": 8, "mamba_n_heads": 2, "mamba_d_state": 2, "mamba_chunk_size": 4}
T5 = {"d_ff": 4, "d_kv": 4, "num_decoder_layers": 1}
WHISPER = {
    **dict.fromkeys(
        ["encoder_ffn_dim", "decoder_ffn_dim", "num_mel_bins", "max_source_positions", "max_target_positions"], 4
    ),
    **dict.fromkeys(["decoder_layers", "decoder_attention_heads", "decoder_start_token_id"], 1),
}
BERT = {"intermediate_size": 4, "max_position_embeddings": 8}
UNTIED, TIED = {"tie_word_embeddings": False}, {"tie_word_embeddings": True}
CAP = "final_logit_softcapping"


@dataclass
class Case:
    model_type: str
    settings: dict[str, Any]
    architecture: str | None = None
    # GGUF keys, by the name of gguf-py's method after `add_`.
    keys: dict[str, float] = field(default_factory=dict)
    task: str = "AutoModelForCausalLM"


def multimodal(model_type: str, text: dict[str, Any], vision: dict[str, Any]) -> Case:
    return Case(model_type, {"text_config": BASE | text, "vision_config": vision}, task="AutoModelForImageTextToText")


CASES = {
    "llama": Case("llama", LLAMA, "llama"),
    "llama-tied": Case("llama", LLAMA | TIED, "llama"),
    "mistral": Case("mistral", LLAMA),
    "phi3": Case("phi3", LLAMA, "phi3"),
    "gpt-oss": Case("gpt_oss", LLAMA | EXPERTS, "gpt-oss"),
    "qwen2": Case("qwen2", LLAMA, "qwen2"),
    "qwen3": Case("qwen3", LLAMA | TIED, "qwen3"),
    "qwen3.5": Case("qwen3_5_text", QWEN35, "qwen35"),
    "qwen3.5-vision": multimodal("qwen3_5", QWEN35, QWEN_VISION),
    "gemma": Case("gemma", LLAMA, "gemma"),
    "gemma2": Case("gemma2", LLAMA, "gemma2"),
    "gemma2-cap": Case("gemma2", LLAMA | {CAP: 4.0}, "gemma2", {CAP: 4.0}),
    "gemma3": Case("gemma3_text", LLAMA, "gemma3"),
    "gemma3-vision": multimodal("gemma3", LLAMA, VISION),
    "gemma3n": Case("gemma3n_text", GEMMA3N, "gemma3n"),
    "gemma4": Case("gemma4_text", GEMMA4),
    "gemma4-cap": Case("gemma4_text", GEMMA4 | {CAP: 30.0}, "gemma4"),
    "phi2": Case("phi", LLAMA, "phi2"),
    "gpt2": Case("gpt2", {"n_inner": 4, "n_positions": 8}, "gpt2"),
    "gpt-neox": Case("gpt_neox", {"intermediate_size": 4}, "gptneox"),
    "cohere": Case("cohere", LLAMA, "command-r", {"logit_scale": 0.0625}),
    "cohere2": Case("cohere2", LLAMA | {"logit_scale": 0.25}, "cohere2", {"logit_scale": 0.25}),
    "granite": Case(
        "granite",
        LLAMA | {"embedding_multiplier": 12.0, "logits_scaling": 8.0},
        "granite",
        {"embedding_scale": 12.0, "logit_scale": 8.0},
    ),
    "minicpm3": Case("minicpm3", MINICPM, "minicpm3"),
    "minicpm3-scales": Case(
        "minicpm3",
        MINICPM | {"scale_emb": 5, "dim_model_base": 4},
        "minicpm",
        {"embedding_scale": 5.0, "logit_scale": WIDTH / 4},
    ),
    "falcon": Case("falcon", {"ffn_hidden_size": 4}, "falcon"),
    "bloom": Case("bloom", {}, "bloom"),
    "falcon-h1": Case("falcon_h1", FALCON_H1 | {"embedding_multiplier": 5.5, "lm_head_multiplier": 0.04}, "falcon-h1"),
    "t5": Case("t5", T5, "t5", task="AutoModelForSeq2SeqLM"),
    "t5-unscaled": Case("t5", T5 | UNTIED, "t5", task="AutoModelForSeq2SeqLM"),
    "whisper": Case("whisper", WHISPER | {"scale_embedding": True}, task="AutoModelForSpeechSeq2Seq"),
    "mamba": Case("mamba", {"state_size": 2}, "mamba"),
    "mamba2": Case(
        "mamba2", {"state_size": 2, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4}, "mamba2"
    ),
    "rwkv": Case("rwkv", {"num_hidden_layers": 2, "intermediate_size": 4}, "rwkv6"),
    "lfm2": Case("lfm2", LLAMA | {"block_auto_adjust_ff_dim": False}, "lfm2"),
    "bert": Case("bert", BERT, task="AutoModelForMaskedLM"),
    "bert-untied": Case("bert", BERT | UNTIED, task="AutoModelForMaskedLM"),
    "roberta": Case("roberta", BERT, task="AutoModelForMaskedLM"),
}


def write_gguf(path: Path, case: Case, model: Any) -> None:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    # The converter multiplies Falcon-H1's scales into its weights.
    baked = (
        [case.settings[key] for key in ("embedding_multiplier", "lm_head_multiplier")]
        if case.model_type == "falcon_h1"
        else [1, 1]
    )
    writer = gguf.GGUFWriter(path, str(case.architecture))
    writer.add_embedding_length(WIDTH)
    for key, value in case.keys.items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tensor("token_embd.weight", embedding.weight.numpy() * baked[0])
    if head.weight is not embedding.weight or case.settings.get("tie_word_embeddings") is False:
        writer.add_tensor("output.weight", head.weight.numpy() * baked[1])
    if head.bias is not None:
        writer.add_tensor("output.bias", head.bias.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make(folder: Path, case: Case) -> None:
    torch.manual_seed(0)
    settings = case.settings if "text_config" in case.settings else BASE | case.settings
    config = transformers.AutoConfig.for_model(case.model_type, **settings)
    model = getattr(transformers, case.task).from_config(config).requires_grad_(False)
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    # Large enough for a soft-cap to show, and with no bias left at zero.
    for weights in (embedding.weight, head.weight, head.bias):
        if weights is not None:
            weights.normal_(0, 3)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)

    hidden, logits = run(model, IDS)
    rows = embedding(IDS)
    if "embedding_multiplier" in case.settings:
        # These scale the rows outside the embedding module, on the way to the first layer.
        rows = model(IDS[None], output_hidden_states=True).hidden_states[0][0]
    expected = {"ids": IDS, "rows": rows, "hidden": hidden, "logits": logits}
    if "hidden_size_per_layer_input" in case.settings:
        expected["per_layer"] = model.model.embed_tokens_per_layer(IDS)
    save_file({key: value.contiguous() for key, value in expected.items()}, folder / "expected.safetensors")
    if case.architecture:
        write_gguf(folder / "model.gguf", case, model)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name, case in CASES.items():
        make(FOLDER / name, case)

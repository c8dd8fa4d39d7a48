//! What each kind of model calls its two tables, and what it does around them. Data only.

/// A number that a model derives from its settings and its width. Keys have a default for when they are absent.
#[derive(Clone, Copy, Debug)]
pub(super) enum Factor {
    One,
    RootOfWidth,
    Key(&'static str, f64),
    OverKey(&'static str, f64),
    /// A null is the width itself.
    KeyOverWidth(&'static str, f64),
    /// One over the root of the width, unless the first of these flags that is present is false.
    OverRootOfWidthUnless(&'static [&'static str]),
    RootOfKey(&'static str, f64),
    /// The first key over the second. Both default to one.
    Ratio(&'static str, &'static str),
    /// This where the checkpoint has no head tensor of its own, and one otherwise.
    IfTied(&'static Factor),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Scales {
    pub embedding: Factor,
    pub logits: Factor,
    /// The cap when `final_logit_softcapping` is absent, where 0 is none. `None` if the family never has one.
    pub soft_cap: Option<f64>,
}

/// Tensor names to try, in order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Names {
    pub embedding: &'static [&'static str],
    pub head: &'static [&'static str],
    pub bias: &'static [&'static str],
}

#[derive(Debug)]
pub(super) struct Family {
    /// Values of `model_type` in config.json.
    pub model_types: &'static [&'static str],
    /// Values of `general.architecture` in GGUF.
    pub architectures: &'static [&'static str],
    /// In safetensors.
    pub names: Names,
    /// The default of `tie_word_embeddings`.
    pub tied: bool,
    /// Whether the head may be absent even when `tie_word_embeddings` is false.
    pub ties_anyway: bool,
    /// With the keys of config.json.
    pub config: Scales,
    /// With the keys of GGUF, after the architecture's name.
    pub gguf: Scales,
    /// What is left to apply where MLX's and llama.cpp's converters multiply the scales into the weights. GGUF keeps
    /// no keys to work it out from.
    pub baked: Option<Scales>,
}

pub(super) const GGUF_NAMES: Names =
    Names { embedding: &["token_embd.weight"], head: &["output.weight"], bias: &["output.bias"] };

/// The ends of the names of tables that are gathered beside the embedding, and their scales: Gemma 3n's and 4's.
pub(super) const SIDE_TABLES: [(&str, Factor); 2] = [
    ("embed_tokens_per_layer.weight", Factor::RootOfKey("hidden_size_per_layer_input", 256.0)),
    ("per_layer_token_embd.weight", Factor::RootOfKey("embedding_length_per_layer_input", 256.0)),
];

/// Parts of names that mark a token embedding, whatever the rest of the name is.
pub(super) const EMBEDDING_MARKS: [&str; 6] =
    ["embed_tokens", "tok_embed", "word_embed", "token_embed", "embed_in", "wte."];

const USUAL_NAMES: Names = Names {
    embedding: &[
        "model.embed_tokens.weight",
        "model.language_model.embed_tokens.weight",
        "language_model.model.embed_tokens.weight",
        "model.text_model.embed_tokens.weight",
        "embed_tokens.weight",
        "model.tok_embeddings.weight",
        // Mistral's and Meta's own checkpoints.
        "tok_embeddings.weight",
    ],
    head: &["lm_head.weight", "language_model.lm_head.weight", "output.weight"],
    bias: &["lm_head.bias"],
};

pub(super) const PLAIN: Scales = Scales { embedding: Factor::One, logits: Factor::One, soft_cap: None };
const GEMMA: Scales = Scales { embedding: Factor::RootOfWidth, ..PLAIN };
const COHERE: Scales = Scales { logits: Factor::Key("logit_scale", 0.0625), ..PLAIN };
const MINICPM: Scales = Scales {
    embedding: Factor::Key("scale_emb", 12.0),
    logits: Factor::KeyOverWidth("dim_model_base", 256.0),
    ..PLAIN
};
const GGUF_GRANITE: Scales =
    Scales { embedding: Factor::Key("embedding_scale", 1.0), logits: Factor::OverKey("logit_scale", 1.0), ..PLAIN };

const UNTIED: Family = Family {
    model_types: &[],
    architectures: &[],
    names: USUAL_NAMES,
    tied: false,
    ties_anyway: false,
    config: PLAIN,
    gguf: PLAIN,
    baked: None,
};
const TIED: Family = Family { tied: true, ..UNTIED };

#[rustfmt::skip]
pub(super) const FAMILIES: &[Family] = &[
    Family {
        model_types: &[
            "llama", "mistral", "mixtral", "ministral3", "phi", "phi3", "gpt_oss", "qwen2", "qwen2_moe", "qwen3",
            "qwen3_moe", "qwen3_next", "qwen3_vl_text", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text",
        ],
        architectures: &[
            "llama", "mistral3", "phi2", "phi3", "gpt-oss", "qwen2", "qwen2moe", "qwen3", "qwen3moe", "qwen3next",
            "qwen3vl", "qwen35", "qwen35moe",
        ],
        ..UNTIED
    },
    Family { model_types: &["lfm2", "lfm2_moe", "smollm3"], architectures: &["lfm2", "lfm2moe", "smollm3"], ..TIED },
    Family { model_types: &["gemma"], architectures: &["gemma"], config: GEMMA, gguf: GEMMA, ..TIED },
    Family {
        model_types: &["gemma2", "gemma3n", "gemma3n_text"],
        architectures: &["gemma2", "gemma3n"],
        config: Scales { soft_cap: Some(30.0), ..GEMMA },
        gguf: Scales { soft_cap: Some(30.0), ..GEMMA },
        ..TIED
    },
    Family {
        model_types: &["gemma3", "gemma3_text"],
        architectures: &["gemma3"],
        config: Scales { soft_cap: Some(0.0), ..GEMMA },
        gguf: Scales { soft_cap: Some(0.0), ..GEMMA },
        ..TIED
    },
    Family {
        model_types: &["gemma4", "gemma4_text"],
        architectures: &["gemma4"],
        config: Scales { soft_cap: Some(0.0), ..GEMMA },
        gguf: Scales { soft_cap: Some(30.0), ..GEMMA },
        ..TIED
    },
    Family {
        model_types: &["gpt2"],
        architectures: &["gpt2"],
        names: Names { embedding: &["wte.weight", "transformer.wte.weight"], ..USUAL_NAMES },
        ..TIED
    },
    Family {
        model_types: &["gpt_neox"],
        architectures: &["gptneox"],
        names: Names {
            embedding: &["gpt_neox.embed_in.weight", "embed_in.weight"],
            head: &["embed_out.weight", "lm_head.weight"],
            bias: &[],
        },
        ..UNTIED
    },
    Family {
        model_types: &["cohere", "cohere2"],
        architectures: &["command-r", "cohere2"],
        config: COHERE,
        gguf: Scales { logits: Factor::Key("logit_scale", 1.0), ..PLAIN },
        ..TIED
    },
    Family {
        model_types: &["granite", "granitemoe", "granitemoehybrid", "granitemoeshared"],
        architectures: &["granite", "granitemoe", "granitehybrid"],
        config: Scales {
            embedding: Factor::Key("embedding_multiplier", 1.0),
            logits: Factor::OverKey("logits_scaling", 1.0),
            ..PLAIN
        },
        gguf: GGUF_GRANITE,
        ..UNTIED
    },
    // Its GGUF has neither key, so the defaults are what llama.cpp applies.
    Family { model_types: &["minicpm3"], architectures: &["minicpm3"], config: MINICPM, gguf: MINICPM, ..TIED },
    Family {
        model_types: &["minicpm"],
        architectures: &["minicpm"],
        config: MINICPM,
        gguf: Scales { embedding: Factor::Key("embedding_scale", 12.0), ..GGUF_GRANITE },
        ..TIED
    },
    Family {
        model_types: &["falcon", "bloom"],
        architectures: &["falcon", "bloom"],
        names: Names { embedding: &["transformer.word_embeddings.weight", "word_embeddings.weight"], ..USUAL_NAMES },
        ..TIED
    },
    Family {
        model_types: &["falcon_h1"],
        architectures: &["falcon-h1"],
        config: Scales {
            embedding: Factor::Key("embedding_multiplier", 1.0),
            logits: Factor::Key("lm_head_multiplier", 1.0),
            ..PLAIN
        },
        baked: Some(Scales {
            logits: Factor::IfTied(&Factor::Ratio("lm_head_multiplier", "embedding_multiplier")),
            ..PLAIN
        }),
        ..UNTIED
    },
    Family {
        model_types: &["t5"],
        architectures: &["t5"],
        names: Names { embedding: &["shared.weight", "decoder.embed_tokens.weight"], ..USUAL_NAMES },
        ties_anyway: true,
        config: Scales {
            logits: Factor::OverRootOfWidthUnless(&["scale_decoder_outputs", "tie_word_embeddings"]),
            ..PLAIN
        },
        // GGUF keeps neither flag, but a T5 scales exactly when it is tied.
        gguf: Scales { logits: Factor::IfTied(&Factor::OverRootOfWidthUnless(&[])), ..PLAIN },
        ..TIED
    },
    Family {
        model_types: &["whisper"],
        names: Names {
            embedding: &["model.decoder.embed_tokens.weight", "decoder.embed_tokens.weight"],
            head: &["proj_out.weight"],
            bias: &[],
        },
        ..TIED
    },
    Family { model_types: &["mamba", "falcon_mamba"], architectures: &["mamba"], names: MAMBA_NAMES, ..TIED },
    Family { model_types: &["mamba2"], architectures: &["mamba2"], names: MAMBA_NAMES, ..UNTIED },
    Family {
        model_types: &["rwkv", "rwkv5", "rwkv6", "rwkv7"],
        architectures: &["rwkv6", "rwkv7"],
        names: Names {
            embedding: &["rwkv.embeddings.weight", "model.embeddings.weight"],
            head: &["head.weight", "lm_head.weight"],
            bias: &[],
        },
        ..UNTIED
    },
    Family {
        model_types: &["bert", "roberta", "xlm-roberta"],
        names: Names {
            embedding: &[
                "bert.embeddings.word_embeddings.weight",
                "roberta.embeddings.word_embeddings.weight",
                "embeddings.word_embeddings.weight",
            ],
            head: &["cls.predictions.decoder.weight", "lm_head.decoder.weight"],
            bias: &["cls.predictions.decoder.bias", "lm_head.decoder.bias", "cls.predictions.bias", "lm_head.bias"],
        },
        ..TIED
    },
];

const MAMBA_NAMES: Names =
    Names { embedding: &["backbone.embeddings.weight", "backbone.embedding.weight"], ..USUAL_NAMES };

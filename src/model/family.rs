//! What each kind of model does around its two tables. Data only.

use Factor::{
    IfGiven, IfTied, Is, Key, KeyOverWidth, OverKey, OverRootOfWidthUnless, Ratio, RootOfKey, RootOfWidth,
    RootOfWidthIf,
};

use super::plain_families as plain;

/// A number that a model derives from its settings and its width. Keys have a default for when they are absent.
#[derive(Clone, Copy, Debug)]
pub(super) enum Factor {
    Is(f64),
    RootOfWidth,
    /// The root of the width if the flag is set, and else one.
    RootOfWidthIf(&'static str, bool),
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
    /// The first where the key is given, and the second otherwise.
    IfGiven(&'static str, &'static Factor, &'static Factor),
}

/// What few families do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Quirk {
    /// The head may be absent even when `tie_word_embeddings` is false.
    TiesAnyway,
    /// Its tokenizer's files may leave out tokens, as Whisper's do its timestamps.
    HasNoPadding,
    /// Each of the head's rows is divided by its length, unless their number is within these.
    NormalisesRowsUnless([usize; 2]),
    /// Each of the head's rows has a factor in the head's tensor of this name, times this.
    ScalesRows(&'static str, Factor),
    /// MLX's converter multiplies the scales into the weights, which leaves this one on the logits.
    BakedByMlx(Factor),
    /// llama.cpp's converter does, and keeps no keys to work out what a tied head lacks.
    BakedWithNoRecord,
    /// It gives the ids of image tokens no chance.
    MasksImageTokens,
    /// A draft model. With no head of its own it uses its target's, and not its embedding.
    BorrowsHead,
    /// A draft model that gathers from its target's embedding, though its head has an embedding's name.
    BorrowsEmbedding,
    /// The logits are scaled and capped only in a model that has this tensor.
    FinishesOnlyWith(&'static str),
    /// With no embedding of its own it gathers from its head.
    GathersFromHead,
    /// Its head is the embedding and a second tensor, side by side.
    HeadInParts,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Family {
    /// With spaces between them.
    pub names: &'static str,
    pub embedding: Factor,
    pub logits: Factor,
    /// The soft-cap's key, and the cap when that is absent, where 0 is none.
    pub cap: Option<(&'static str, f64)>,
    /// The default of `tie_word_embeddings`.
    pub tied: bool,
    pub quirk: Option<Quirk>,
    /// Its own keys and tensors that name an end, and that do nothing there or belong to the layers.
    pub idle: &'static str,
}

const ONE: Factor = Is(1.0);
const CAP: &str = "final_logit_softcapping";
pub(super) const UNTIED: Family =
    Family { names: "", embedding: ONE, logits: ONE, cap: None, tied: false, quirk: None, idle: "" };
const TIED: Family = Family { tied: true, ..UNTIED };
const GEMMA: Family = Family { embedding: RootOfWidth, ..TIED };
const GRANITE: Family =
    Family { embedding: Key("embedding_multiplier", 1.0), logits: OverKey("logits_scaling", 1.0), ..UNTIED };
const MINICPM: Family =
    Family { embedding: Key("scale_emb", 12.0), logits: KeyOverWidth("dim_model_base", 256.0), ..TIED };
const T5_FLAGS: &[&str] = &["scale_decoder_outputs", "tie_word_embeddings"];

/// By `model_type`, with the keys of config.json. `tests/fixtures/make/model_types.py` traces what each line must give.
#[rustfmt::skip]
pub(super) const CONFIG_FAMILIES: &[Family] = &[
    Family { names: "gemma paligemma ctrl", ..GEMMA },
    Family { names: "gemma2 gemma3n gemma3n_text vaultgemma t5gemma t5_gemma_module diffusion_gemma diffusion_gemma_text", cap: Some((CAP, 30.0)), ..GEMMA },
    Family { names: "gemma3 gemma3_text gemma4 gemma4_text gemma4_unified gemma4_unified_text", cap: Some((CAP, 0.0)), ..GEMMA },
    // The app puts that row in place, as it does an image's own.
    Family { names: "t5gemma2 t5gemma2_decoder", cap: Some((CAP, 0.0)), idle: "eoi_embedding", ..GEMMA },
    Family { names: "recurrent_gemma", cap: Some(("logits_soft_cap", 30.0)), ..GEMMA },
    Family { names: "bart blenderbot florence2 mbart mvp pegasus speecht5 trocr", embedding: RootOfWidthIf("scale_embedding", false), ..TIED },
    Family { names: "bigbird_pegasus biogpt fsmt kosmos-2 kosmos_2_text_model kosmos-2.5 kosmos_2_5_text_model nllb-moe pegasus_x plbart", embedding: RootOfWidthIf("scale_embedding", true), ..TIED },
    Family { names: "pp_formulanet pp_formulanet_text seamless_m4t seamless_m4t_v2 speech_to_text xglm", embedding: RootOfWidthIf("scale_embedding", true), ..TIED },
    // Their tokenizers add languages in code, or have a second vocabulary for the target.
    Family { names: "m2m_100", embedding: RootOfWidthIf("scale_embedding", true), quirk: Some(Quirk::HasNoPadding), ..TIED },
    Family { names: "marian", embedding: RootOfWidthIf("scale_embedding", false), quirk: Some(Quirk::HasNoPadding), ..TIED },
    Family { names: "big_bird", embedding: RootOfWidthIf("rescale_embeddings", false), ..TIED },
    Family { names: "afmoe", embedding: RootOfWidthIf("mup_enabled", false), ..UNTIED },
    Family { names: "beam inkling2 inkling2_text inkling2_loop inkling2_loop_text mistral_large4 mistral_large4_text", cap: Some((CAP, 30.0)), idle: "embed_norm.weight", ..UNTIED },
    Family { names: "nanochat", cap: Some((CAP, 15.0)), ..UNTIED },
    Family { names: "xlstm", cap: Some(("output_logit_soft_cap", 30.0)), ..UNTIED },
    Family { names: "cohere cohere2 cohere2_moe aya_vision", logits: Key("logit_scale", 0.0625), ..TIED },
    Family { names: "cohere_compass cohere_compass_text", logits: Key("logit_scale", 1.0), ..TIED },
    Family { names: "granite granite_swa granitemoe granitemoe_swa granitemoehybrid granitemoeshared granite_speech granite_speech_plus", ..GRANITE },
    Family { names: "granite_docling granite_docling_text", embedding: Key("embedding_multiplier", 12.0), logits: OverKey("logits_scaling", 4.0), ..TIED },
    Family { names: "hyperclovax hyperclovax_vision_v2", logits: Key("logits_scaling", 1.0), ..GRANITE },
    Family { names: "hrm_text", embedding: IfGiven("embedding_scale", &Key("embedding_scale", 1.0), &OverKey("initializer_range", 0.02)), ..UNTIED },
    Family { names: "inkling_text inkling_mm_model", logits: OverKey("logits_mup_width_multiplier", 24.0), idle: "embed_norm.weight", ..UNTIED },
    Family { names: "muse_glimmer muse_glimmer_text", logits: Key("output_multiplier", 0.196_116_135_138_184), cap: Some((CAP, 20.0)), ..UNTIED },
    Family { names: "muse_spark muse_spark_text", logits: Key("output_multiplier", 0.176_776_695_296_636_9), cap: Some((CAP, 20.0)), ..UNTIED },
    Family { names: "minicpm minicpm3", ..MINICPM },
    Family { names: "falcon_h1", logits: Key("lm_head_multiplier", 1.0), quirk: Some(Quirk::BakedByMlx(IfTied(&Ratio("lm_head_multiplier", "embedding_multiplier")))), ..GRANITE },
    Family { names: "t5 longt5 umt5 pop2piano switch_transformers udop", logits: OverRootOfWidthUnless(T5_FLAGS), quirk: Some(Quirk::TiesAnyway), ..TIED },
    Family { names: "whisper", quirk: Some(Quirk::HasNoPadding), idle: "scale_embedding", ..TIED },
    // Baichuan 1, which does not, has the same `model_type`, and 64,000 tokens before any are added.
    Family { names: "baichuan baichuan_m1", quirk: Some(Quirk::NormalisesRowsUnless([64_000, 80_000])), ..UNTIED },
    Family { names: "dory", quirk: Some(Quirk::ScalesRows("logit_scale", OverKey("initializer_range", 0.0177))), ..UNTIED },
    Family { names: "chameleon", quirk: Some(Quirk::MasksImageTokens), ..UNTIED },
    Family { names: "mobilebert", quirk: Some(Quirk::HeadInParts), ..TIED },
    // Only its encoder scales.
    Family { names: "blenderbot-small", idle: "scale_embedding", ..TIED },
    Family { names: "mpt", idle: "embedding_fraction logit_scale", ..TIED },
    Family { names: "tapas", idle: "average_logits_per_cell", ..TIED },
    Family { names: "zaya", idle: "input_hidden_states_scale", ..TIED },
    Family { names: plain::TIED, ..TIED },
    Family { names: plain::UNTIED, ..UNTIED },
];

/// By `general.architecture`, with the keys that follow its name. `tests/fixtures/make/gguf_architectures.py` reads what each
/// line must give from llama.cpp.
#[rustfmt::skip]
pub(super) const GGUF_FAMILIES: &[Family] = &[
    Family { names: "afmoe gemma gemma-embedding", ..GEMMA },
    Family { names: "gemma2 gemma3n gemma4", cap: Some((CAP, 30.0)), ..GEMMA },
    Family { names: "gemma3", cap: Some((CAP, 0.0)), ..GEMMA },
    Family { names: "cohere2 cohere2moe command-r talkie", logits: Key("logit_scale", 1.0), ..TIED },
    Family { names: "granite granite_swa granitehybrid granitemoe graniteswitch", embedding: Key("embedding_scale", 1.0), logits: OverKey("logit_scale", 1.0), ..TIED },
    Family { names: "grok", embedding: Key("embedding_scale", 78.383_671_769_061_69), logits: Key("logit_scale", 0.577_350_269_189_625_7), cap: Some((CAP, 0.0)), ..TIED },
    Family { names: "dflash", embedding: Key("embedding_scale", 1.0), logits: Key("logit_scale", 1.0), cap: Some((CAP, 0.0)), quirk: Some(Quirk::FinishesOnlyWith("selector_hidden.weight")), ..TIED },
    Family { names: "hrm_text", embedding: Key("embedding_scale", 1.0), ..TIED },
    Family { names: "muse-glimmer", logits: Key("logit_scale", 1.0), cap: Some((CAP, 30.0)), ..TIED },
    // For old files with no keys, llama.cpp divides by 256 / width, where the model multiplies by it.
    Family { names: "minicpm", embedding: Key("embedding_scale", 12.0), logits: IfGiven("logit_scale", &OverKey("logit_scale", 1.0), &MINICPM.logits), ..TIED },
    Family { names: "minicpm3", ..MINICPM },
    // llama.cpp leaves this out. GGUF keeps neither flag, but a T5 scales exactly when it is tied.
    Family { names: "t5", logits: IfTied(&OverRootOfWidthUnless(&[])), ..TIED },
    Family { names: "falcon-h1", quirk: Some(Quirk::BakedWithNoRecord), ..TIED },
    Family { names: "chameleon", quirk: Some(Quirk::MasksImageTokens), ..TIED },
    Family { names: "codeshell", quirk: Some(Quirk::GathersFromHead), ..TIED },
    Family { names: "eagle3", quirk: Some(Quirk::BorrowsHead), ..TIED },
    Family { names: "gemma4-assistant", quirk: Some(Quirk::BorrowsEmbedding), ..TIED },
    Family { names: plain::GGUF, ..TIED },
];

/// The ends of the names of the tables that Gemma 3n and 4 gather beside the embedding, and their scales there.
pub(super) const PER_LAYER_TABLES: [(&str, Factor); 2] = [
    ("embed_tokens_per_layer", RootOfKey("hidden_size_per_layer_input", 256.0)),
    ("per_layer_token_embd", RootOfKey("embedding_length_per_layer_input", 256.0)),
];

impl Factor {
    fn reads(self, key: &str) -> bool {
        match self {
            Is(_) | RootOfWidth => false,
            RootOfWidthIf(own, _) | Key(own, _) | OverKey(own, _) | KeyOverWidth(own, _) | RootOfKey(own, _) => {
                own == key
            }
            OverRootOfWidthUnless(keys) => keys.contains(&key),
            Ratio(over, under) => [over, under].contains(&key),
            IfTied(factor) => factor.reads(key),
            IfGiven(own, given, absent) => own == key || given.reads(key) || absent.reads(key),
        }
    }
}

impl Family {
    /// Whether its rules say what a key or a tensor does.
    pub fn knows(&self, key: &str) -> bool {
        let is_cap = self.cap.is_some_and(|(own, _)| own == key);
        self.embedding.reads(key) || self.logits.reads(key) || is_cap || lists(self.idle, key)
    }
}

/// Whether a list with spaces between its words has this one.
pub(super) fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

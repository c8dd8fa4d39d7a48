"""Makes any config of transformers tiny, and changes its scales."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

Config = dict[str, Any]

# No other size in a tiny model is near this.
TOKENS = 40
WIDTH = 16
# Where other settings name layers by number, all must stay.
ALL = 1000
# What some types lack in their default config, or need in a tiny one.
NEEDS: Config = {
    "vocab_size": TOKENS,
    "vocabulary_map": {"<image>": 4},
    "default_language": "en_XX",
    "index_topk": 2048,
    "pad_token_id": 1,
    "expand": 1,
    "mamba_expand": 1,
    "mamba_d_head": 8,
    "mamba_d_ssm": WIDTH,
    "attention_window": 4,
    "deepstack_layer_map": [],
    "d_latents": WIDTH,
    "num_latents": 4,
    "decoder_depths": "1",
    "num_filters": 2,
    "sliding_window": 8,
    "spatial_merge_size": 2,
}
LAYER_KEYS = re.compile(r"(^|_)(n|num)_.*(layers?|blocks)$|^(encoder|decoder)_layers$|^depth$")
# The first that matches a key gives its value, in units of WIDTH / 16.
SIZES = [
    (r"experts_per_tok|(^|_)top_?k$|num_selected", 2),
    (r"^(n|num)_(local_|routed_)?experts$|moe_num_experts", 4),
    (r"^n_groups?$|topk_group|mamba_n_groups", 1),
    (r"head_dim$|head_size$|^d_kv$|^d_head$|kv_channels", 8),
    (r"heads?$", 2),
    (r"intermediate|ffn|^d_ff$|^n_inner$|^d_inner$|mlp_dim|feed_forward", 32),
    (r"lora_rank$", 8),
]
WIDTH_KEYS = ["hidden_size", "d_model", "n_embd", "n_embed", "dim", "emb_dim", "embed_dim", "embedding_dim"]
SCALE_KEYS = re.compile(r"scal(e|ing)|multiplier|soft_?cap|dim_model_base|mup_|logit")
OTHER_SCALES = re.compile(
    r"rope|attn|attention|layer_?scale|router|routed|scale_factor|mlp_|ssm_|query|vision|logits_to|output_router"
)


def is_config(key: str, value: Any) -> bool:
    return isinstance(value, dict) and (key.endswith("config") or "model_type" in value)


def mapped(config: Config, change: Callable[[Config], Config]) -> Config:
    """Changes a config and each config within it."""
    return change({key: mapped(value, change) if is_config(key, value) else value for key, value in config.items()})


def smaller(config: Config, layers: int, width: int) -> Config:
    old_width = next((config[key] for key in WIDTH_KEYS if isinstance(config.get(key), int)), None)
    old_layers = {value for key, value in config.items() if LAYER_KEYS.search(key) and type(value) is int}

    def shrink(key: str, value: Any) -> Any:
        if key in NEEDS:
            return NEEDS[key]
        if isinstance(value, list) and len(value) in old_layers and len(value) > 1:
            return value[-layers:] if layers else []
        if re.search(r"token_(id|index)s?$|_index$", key) and isinstance(value, list):
            return [1]
        if key.endswith("suppress_tokens"):
            return None
        if type(value) is not int or value <= 0:
            return value
        if re.search(r"token_(id|index)$|^(pad|bos|eos|unk|mask)_index$", key):
            return min(value, 3)
        if "vocab_size" in key and "multiple" not in key and "divisible" not in key and key != "type_vocab_size":
            return TOKENS
        if LAYER_KEYS.search(key):
            return min(layers, value) if not re.search("shared|nextn|mtp|dense", key) else 0
        size = next((size for pattern, size in SIZES if re.search(pattern, key)), None)
        if size is not None:
            return min(value, size * (width // 16 if size > 4 else 1))
        return (
            width
            if value == old_width or key in WIDTH_KEYS or key.endswith(("hidden_size", "embedding_size"))
            else value
        )

    return {key: shrink(key, value) for key, value in config.items() if key != "per_layer_config"}


def shrunk(config_class: Any) -> Iterator[Config]:
    """Ways to try, in order. With no layers, nothing in those can disagree about sizes."""
    config = config_class().to_dict()
    for layers, width in [
        (0, WIDTH),
        (1, WIDTH),
        (2, WIDTH),
        (ALL, WIDTH),
        (0, 16 * WIDTH),
        (1, 16 * WIDTH),
        (ALL, 4 * WIDTH),
    ]:
        yield mapped(config, functools.partial(smaller, layers=layers, width=width))


def is_scale(key: str) -> bool:
    return bool(SCALE_KEYS.search(key)) and not OTHER_SCALES.search(key)


def with_scales(config: Config) -> Config:
    def scaled(position: int, key: str, value: Any) -> Any:
        if not is_scale(key):
            return value
        if isinstance(value, bool):
            return True
        if isinstance(value, int):
            return 3 + position % 4
        if isinstance(value, float) or (value is None and re.search("cap|logit|emb", key)):
            return 1.25 + position % 7 / 4
        return value

    return mapped(config, lambda own: {key: scaled(at, key, value) for at, (key, value) in enumerate(own.items())})


def without_scales(config: Config) -> Config:
    return mapped(config, lambda own: {key: value for key, value in own.items() if not is_scale(key)})

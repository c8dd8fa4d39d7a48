"""Writes tests/fixtures/model_types.jsonl: what transformers does at the two ends of each model type that has a head.

Each type is shrunk, given scales and caps that differ from 1, saved by transformers, and traced through a forward pass.
A line holds the saved config.json, the names and shapes of the tensors outside the layers, and one token's row and one
state's logits. The tables' values are not stored: `values` makes them from a seed, here and in the test that
reads the file.

With names of types as arguments, it prints their lines or their errors, and writes nothing.
"""

import contextlib
import copy
import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from shrinking import TOKENS, Config, is_config, mapped, shrunk, with_scales, without_scales
from tracing import Ends, trace
from transformers.models.auto import modeling_auto

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/model_types.jsonl"
KINDS = ["CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM"]
MOST_PARAMETERS = 130_000_000
Line = dict[str, Any]


def classes() -> Iterator[tuple[str, str]]:
    """Each model type with each of its classes, once."""
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES") for kind in KINDS]
    pairs = {(kind, name) for mapping in mappings for kind, name in mapping.items() if isinstance(name, str)}
    yield from sorted(pairs)


def values(seed: int, shape: torch.Size) -> torch.Tensor:
    at = torch.arange(shape.numel())
    return ((at * at * 31 + at * (2 * seed + 7) + seed * 101) % 257 - 128).reshape(shape) / 256


def is_of_tokens(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_floating_point() and tensor.dim() <= 2 and any(TOKENS <= size < TOKENS + 16 for size in tensor.shape)
    )


def build(model_class: Any, config: Config) -> Any:
    settings = model_class.config_class.from_dict(copy.deepcopy(config))
    if model_class.__name__.endswith(("ForCausalLM", "WithLMHead")):
        settings.is_decoder = True
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in model_class(settings).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    model = model_class(settings).float().eval()
    tensors = {tensor.data_ptr(): tensor for tensor in model.state_dict().values() if is_of_tokens(tensor)}
    for seed, tensor in enumerate(tensors.values(), 1):
        tensor.copy_(values(seed, tensor.shape))
    return model


def saved(model: Any) -> tuple[Config, dict[str, list[int]]]:
    """config.json, and each tensor's seed and shape. One whose values do not matter has a seed of 0."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        config = json.loads(Path(folder, "config.json").read_text())
        tensors = load_file(Path(folder, "model.safetensors"))
    listed = {}
    for name, tensor in sorted(tensors.items()):
        seeds = range(1, 100) if is_of_tokens(tensor) else range(0)
        seed = next((seed for seed in seeds if tensor.equal(values(seed, tensor.shape))), 0)
        is_near_an_end = not any(part.isdigit() for part in name.split(".")) and tensor.dim() == 2
        if seed or is_near_an_end:
            listed[name] = [seed, *tensor.shape]
    return config, listed


def without_lists(config: Config) -> Config:
    """They are most of the bytes, and say nothing of the ends."""
    long = {key for key, value in config.items() if isinstance(value, list | dict) and not is_config(key, value)}
    return {key: value for key, value in config.items() if key == "architectures" or key not in long}


def line_of(name: str, case: str, model: Any, ends: Ends) -> Line:
    config, tensors = saved(model)
    arrays = {"row": ends.row, "hidden": ends.hidden, "logits": ends.logits}
    numbers = {key: [float(f"{value:.7g}") for value in array.tolist()] for key, array in arrays.items()}
    return {
        "class": name,
        "case": case,
        "config": mapped(config, without_lists),
        "tensors": tensors,
        "id": ends.token,
    } | numbers


def lines_of(name: str) -> list[Line]:
    """With scales that differ from 1; if those matter, with their keys left out; and around another language model."""
    model_class, failures = getattr(transformers, name), []
    for config in shrunk(model_class.config_class):
        try:
            torch.manual_seed(0)
            model = build(model_class, with_scales(config))
            lines = [line_of(name, "scaled", model, ends := trace(model))]
        except Exception as error:
            failures.append(f"{type(error).__name__}: {' '.join(str(error).split())[:150]}")
            continue
        if ends.is_scaled:
            model = build(model_class, config)
            lines.append(line_of(name, "defaults", model, trace(model)))
            lines[-1]["config"] = without_scales(lines[-1]["config"])
        # A wrapper may have a head of its own, and so leave out the logit scale of the language model within it.
        if config.get("text_config"):
            with contextlib.suppress(Exception):
                model = build(
                    model_class, config | {"text_config": with_scales(next(shrunk(transformers.GraniteConfig)))}
                )
                if any(type(module).__name__ == "GraniteModel" for module in model.modules()):
                    lines.append(line_of(name, "granite", model, trace(model)))
        return lines
    raise ValueError(" | ".join(dict.fromkeys(failures)))


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    lines: list[Line] = []
    for kind, name in classes():
        if kind in sys.argv[1:] or not sys.argv[1:]:
            try:
                lines += lines_of(name)
            except Exception as error:
                print(f"{kind} {name} is left out: {error}", flush=True)
                lines.append({"class": name, "case": "untraced"})
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    if sys.argv[1:]:
        print(text)
    else:
        FIXTURE.write_text(text)


if __name__ == "__main__":
    main()

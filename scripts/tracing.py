"""Finds the two ends of any model of transformers in a trace of its forward pass.

A token's row is what comes of its embedding before anything but a scalar acts on it. The hidden state is what goes into
the head's product, from before any scalar acted on that.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from shrinking import TOKENS
from torch.overrides import TorchFunctionMode
from transformers.modeling_outputs import BaseModelOutput

# The decoder's ids. The first is the one whose row is kept, and the last has the state.
IDS = [17, 9, 23, 11]
SCALINGS = {"mul", "mul_", "__mul__", "__rmul__", "__imul__", "div", "div_", "__truediv__", "__itruediv__"}
RESHAPINGS = {"to", "float", "type_as", "contiguous", "view", "reshape", "__getitem__", "clone", "dropout"}


@dataclass
class Call:
    name: str
    inputs: list[Any]
    # The inputs and the output as they were then.
    before: list[Any]
    output: torch.Tensor
    value: torch.Tensor

    def passes_on(self) -> torch.Tensor | None:
        """The tensor that it only scales or reshapes."""
        tensors = [each for each in self.inputs if isinstance(each, torch.Tensor) and each.numel() > 1]
        is_plain = self.name in RESHAPINGS or (self.name in SCALINGS and len(tensors) == 1)
        return tensors[0] if is_plain and tensors and tensors[0].shape[-1:] == self.output.shape[-1:] else None


@dataclass
class Ends:
    token: int
    row: torch.Tensor
    hidden: torch.Tensor
    logits: torch.Tensor
    is_scaled: bool


class Recorder(TorchFunctionMode):  # type: ignore[misc]  # torch is not installed for mypy
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = [each.clone() if isinstance(each, torch.Tensor) and each.numel() < 1 << 16 else each for each in args]
        output = func(*args, **(kwargs or {}))
        if isinstance(output, torch.Tensor):
            self.calls.append(Call(func.__name__, list(args), before, output, output.clone()))
        return output


def inputs_for(model: Any) -> Iterator[dict[str, Any]]:
    """Ways to call it, in order."""
    ids, names = torch.tensor([IDS]), inspect.signature(model.forward).parameters
    if "decoder_input_ids" not in names:
        yield {"input_ids": ids}
        yield {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return
    yield {"input_ids": torch.tensor([[5, 6, 7, 8]]), "decoder_input_ids": ids}
    for width in [16, 128, 256]:
        encoded = torch.randn(1, 4, width)
        yield {"encoder_outputs": (encoded,), "decoder_input_ids": ids}
        yield {"encoder_outputs": _encoder_output(encoded), "decoder_input_ids": ids}


def _encoder_output(encoded: torch.Tensor) -> Any:
    output = BaseModelOutput(last_hidden_state=encoded)
    output.attention_mask = None
    return output


def run(model: Any) -> tuple[list[Call], torch.Tensor]:
    failure: Exception = ValueError("it has no inputs")
    # Some need an image or a sound, and hand the text to a whole language model of their own.
    inner = [
        getattr(model, name)
        for name in ["language_model", "text_model", "text_decoder", "thinker"]
        if hasattr(model, name)
    ]
    ways = [(each, inputs) for each in [model, *inner] for inputs in inputs_for(each)]
    for at, (part, inputs) in enumerate(ways):
        cache = {"use_cache": False} if "use_cache" in inspect.signature(part.forward).parameters else {}
        try:
            with Recorder() as recorder:
                return recorder.calls, part(**inputs, **cache).logits
        except Exception as error:
            failure = failure if at else error
    raise failure


def is_of_tokens(size: int) -> bool:
    return TOKENS <= size < TOKENS + 16


def last(tensor: torch.Tensor) -> torch.Tensor:
    """The last token's vector. Some heads also multiply streams for later tokens."""
    return tensor.reshape(-1, tensor.shape[-1])[: len(IDS)][-1].float()


def trace(model: Any) -> Ends:
    calls, logits = run(model)
    gathers = (at for at, call in enumerate(calls) if call.name == "embedding" and is_of_tokens(len(call.inputs[1])))
    start = next((at for at in gathers if calls[at].inputs[0].flatten().tolist() == IDS), None)
    products = [at for at, call in enumerate(calls) if call.name in {"linear", "matmul", "__matmul__"}]
    end = next((at for at in reversed(products) if is_of_tokens(calls[at].output.shape[-1])), None)
    if start is None or end is None:
        raise ValueError("its ends are not one gather and one product")

    row = calls[start]
    for call in calls[start + 1 : end]:
        if any(each is row.output for each in call.inputs) and call.output.is_floating_point():
            if call.output.numel() == row.output.numel() and call.passes_on() is row.output:
                row = call
            elif call.output.numel() >= row.output.numel() and call.output.shape[-1] == row.output.shape[-1]:
                break
    source, hidden = calls[end].inputs[0], calls[end].before[0]
    for call in reversed(calls[:end]):
        if call.output is source:
            if (earlier := call.passes_on()) is None:
                break
            source, hidden = (
                earlier,
                next(old for now, old in zip(call.inputs, call.before, strict=True) if now is earlier),
            )

    kept = row.value.reshape(-1, row.value.shape[-1])[0].float()
    is_plain = kept.equal(calls[start].inputs[1][IDS[0]]) and last(hidden).equal(last(calls[end].before[0]))
    is_plain = is_plain and last(logits).equal(last(calls[end].value))
    if not last(logits).isfinite().all():
        raise ValueError("its logits are not finite")
    return Ends(IDS[0], kept, last(hidden), last(logits), is_scaled=not is_plain)

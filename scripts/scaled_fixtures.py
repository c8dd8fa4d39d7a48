"""Makes tiny quantised checkpoints in tests/fixtures/scaled, with the weights that the library of each format decodes
from them, and tests/fixtures/encoders.safetensors: weights, and what PyTorch and gguf-py round them to.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import numpy as np
import torch
from bitsandbytes.functional import int8_vectorwise_dequant, int8_vectorwise_quant
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
MODULES = {"embedding": "model.embed_tokens", "head": "lm_head"}


def start(name: str, config: dict[str, Any]) -> Path:
    folder = FIXTURES / "scaled" / name
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"} | config, indent=2) + "\n")
    return folder


def fp8(name: str, shape: tuple[int, int], scale_name: str, scale: torch.Tensor, block: tuple[int, int]) -> None:
    settings: dict[str, Any] = {"quant_method": "fp8"}
    if scale_name.endswith("_inv"):
        settings["weight_block_size"] = block
    folder = start(name, {"quantization_config": settings, "tie_word_embeddings": True})
    codes = (torch.randn(shape) * 100).clamp(-448, 448).to(torch.float8_e4m3fn)
    save_file(
        {"model.embed_tokens.weight": codes, f"model.embed_tokens.{scale_name}": scale}, folder / "model.safetensors"
    )
    spread = (
        scale.float()
        .reshape(-(-shape[0] // block[0]), -1)
        .repeat_interleave(block[0], 0)
        .repeat_interleave(block[1], 1)
    )
    weights = codes.float() * spread[: shape[0], : shape[1]]
    save_file({end: weights.clone() for end in MODULES}, folder / "expected.safetensors")


def mlx(name: str, dtype: Any, embedding: dict[str, Any], head: dict[str, Any], config: dict[str, Any]) -> None:
    overrides = {} if head == embedding else {"lm_head": head}
    folder = start(name, {"quantization": embedding | overrides} | config)
    tensors: dict[str, Any] = {}
    expected = {}
    for (end, module), settings in zip(MODULES.items(), [embedding, head], strict=True):
        codes, *parts = mx.quantize(mx.random.normal((5, 384)).astype(dtype), **settings)
        tensors |= {f"{module}.{name}": part for name, part in zip(["weight", "scales", "biases"], [codes, *parts])}  # noqa: B905 - some modes have no biases
        exact = [part if part.dtype == mx.uint8 else part.astype(mx.float32) for part in parts]
        expected[end] = mx.dequantize(codes, *exact, **settings).astype(mx.float32)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
    mx.save_safetensors(str(folder / "expected.safetensors"), expected)


def head_alone(name: str, settings: dict[str, Any], parts: dict[str, torch.Tensor], weights: torch.Tensor) -> None:
    """A quantised head, beside a tie flag that is left over from the model that it was made from."""
    folder = start(name, {"quantization_config": settings, "tie_word_embeddings": True})
    embedding = torch.randn(weights.shape).half()
    tensors = {f"lm_head.{part}": tensor.contiguous() for part, tensor in parts.items()}
    save_file(tensors | {"model.embed_tokens.weight": embedding}, folder / "model.safetensors")
    save_file({"embedding": embedding.float(), "head": weights.float().contiguous()}, folder / "expected.safetensors")


def compressed(name: str, kind: str, **settings: Any) -> None:
    arguments = QuantizationArgs(**settings)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    weights = torch.randn(12, 128) + 0.5
    groups = weights.reshape(12, -1, arguments.group_size or 128)
    scale, zero = calculate_qparams(groups.amin(2), groups.amax(2), arguments)
    compressor = BaseCompressor.get_value_from_registry(kind)
    parts = compressor.compress({"weight": weights, "weight_scale": scale, "weight_zero_point": zero}, scheme)
    decoded = compressor.decompress(dict(parts), scheme)["weight"]
    head_alone(name, {"quant_method": "compressed-tensors", "format": kind}, parts, decoded)


def bitsandbytes() -> None:
    codes, largest, _ = int8_vectorwise_quant(torch.randn(5, 40).half())
    parts = {"weight": codes, "SCB": largest}
    head_alone("bitsandbytes-8", {"quant_method": "bitsandbytes"}, parts, int8_vectorwise_dequant(codes, largest))


def gptq() -> None:
    """By GPTQ's definition, in f64: eight columns' codes to a word, and eight rows' zeros, each less one."""

    def words(codes: torch.Tensor) -> torch.Tensor:
        return (codes.unflatten(1, (-1, 8)) << torch.arange(0, 32, 4)).sum(2).to(torch.int32)

    codes, zeros, scales = torch.randint(16, (16, 64)), torch.randint(1, 16, (16, 2)), torch.rand(16, 2).half()
    group = torch.arange(64) // 32
    parts = {"qweight": words(codes).T, "qzeros": words(zeros.T - 1), "scales": scales.T, "g_idx": group.int()}
    head_alone(
        "gptq-4", {"quant_method": "gptq", "bits": 4}, parts, (codes - zeros[:, group]) * scales.double()[:, group]
    )


def encoders() -> None:
    weights = torch.randn(8, 256) * torch.logspace(-9, 2, 8)[:, None]
    # A row of zeros, and one of ties.
    weights[0], weights[1] = 0, torch.arange(256) % 32 * 3.5 - 63.5
    scale = (weights.abs().amax(1, keepdim=True) / 448).clamp(min=torch.finfo().tiny)
    tensors = {"weights": weights, "fp8": (weights / scale).to(torch.float8_e4m3fn).float() * scale}
    tensors |= {"f16": weights.half().float(), "bf16": weights.bfloat16().float()}
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        tensors[kind.name.lower()] = torch.from_numpy(gguf.dequantize(gguf.quantize(weights.numpy(), kind), kind))
    tensors["every_fp8"] = torch.from_numpy(np.arange(256, dtype=np.uint8)).view(torch.float8_e4m3fn).float()
    save_file(tensors, FIXTURES / "encoders.safetensors")


if __name__ == "__main__":
    shutil.rmtree(FIXTURES / "scaled", ignore_errors=True)
    torch.manual_seed(0)
    mx.random.seed(0)
    fp8("fp8-tensor", (5, 40), "weight_scale", torch.tensor(0.003), (5, 40))
    fp8("fp8-rows", (5, 40), "weight_scale", torch.rand(5, 1).bfloat16() / 100, (1, 40))
    fp8("fp8-blocks", (11, 300), "weight_scale_inv", torch.rand(3, 3) / 100, (4, 128))
    four, eight = {"group_size": 64, "bits": 4}, {"group_size": 32, "bits": 8}
    mlx("mlx-4-and-8", mx.bfloat16, four, eight, {})
    mlx("mlx-f16", mx.float16, eight | {"group_size": 128}, four | {"group_size": 32}, {})
    # MLX's converter has multiplied these scales into the weights already.
    mlx(
        "mlx-falcon-h1",
        mx.float32,
        four,
        four,
        {"model_type": "falcon_h1", "embedding_multiplier": 5, "lm_head_multiplier": 0.1},
    )
    encoders()
    mlx("mlx-2-and-3", mx.bfloat16, four | {"bits": 2}, four | {"bits": 3}, {})
    mlx("mlx-5-and-6", mx.float16, eight | {"bits": 5}, four | {"bits": 6}, {})
    mlx("mlx-mxfp", mx.bfloat16, eight | {"bits": 4, "mode": "mxfp4"}, eight | {"mode": "mxfp8"}, {})
    compressed("int8-rows", "int-quantized", num_bits=8, strategy="channel")
    compressed("int8-zeros", "int-quantized", num_bits=8, strategy="channel", symmetric=False)
    compressed("packed-4", "pack-quantized", num_bits=4, strategy="group", group_size=32)
    compressed("packed-4-zeros", "pack-quantized", num_bits=4, strategy="group", group_size=64, symmetric=False)
    compressed("packed-8", "pack-quantized", num_bits=8, strategy="channel")
    bitsandbytes()
    gptq()

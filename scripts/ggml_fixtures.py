"""Makes the fixtures that come from ggml and gguf-py. Run peers/build first.

decoders.safetensors  for each format, bytes that ggml quantised and random bytes, and what both libraries decode
rounding.safetensors  rows of GPT-2's head in each tuned block format, real states, and ggml's logits for them

It also writes out the grid that defines IQ3_S.
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from real_fixtures import load, run
from safetensors.numpy import save_file

sys.path.append(str(Path(__file__).parent.parent / "peers"))
from ggml import Bytes, Ggml, Product

FOLDER = Path(__file__).parent.parent / "tests/fixtures"
TUNED = ["q8_0", "q6_k", "q5_k", "q4_k", "q4_0"]
FORMATS = ["f32", "f16", "bf16", *TUNED, "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "iq4_nl", "iq4_xs", "iq3_s"]
FORMATS += ["mxfp4", "nvfp4", "q1_0"]


def random_blocks(kind: gguf.GGMLQuantizationType, random: np.random.Generator) -> Bytes:
    """1024 finite weights from random bytes, which reach codes and scales that a quantiser never picks."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (4096 // weights, size), np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(Ggml().dequantize(blocks, kind)).all(axis=1)
    return np.asarray(blocks[finite][: 1024 // weights], np.uint8).reshape(1, -1)


def decoders() -> None:
    ggml, random = Ggml(), np.random.default_rng(0)
    tensors: dict[str, Any] = {}
    for name in FORMATS:
        kind = gguf.GGMLQuantizationType[name.upper()]
        quantised = ggml.quantize((random.standard_t(4, (1, 1024)) / 20).astype(np.float32), kind)
        table = np.concatenate([quantised, random_blocks(kind, random)])
        weights = ggml.dequantize(table, kind)
        # gguf-py cannot decode Q1_0.
        if name != "q1_0":
            np.testing.assert_array_equal(weights, gguf.dequantize(table, kind), name)
        tensors |= {f"{name}.bytes": table, f"{name}.weights": weights}
    save_file(tensors, FOLDER / "decoders.safetensors")


def grid() -> None:
    gguf.quants.IQ3_S.init_grid()  # type: ignore[no-untyped-call]
    assert gguf.quants.IQ3_S.grid is not None
    gguf.quants.IQ3_S.grid.astype(np.uint8).tofile(FOLDER.parent.parent / "src/format/iq3_s_grid.bin")


def rounding() -> None:
    model, ids = load("openai-community/gpt2")
    hidden = run(model, ids)[0][:16].numpy()
    weights = model.get_output_embeddings().weight.detach().numpy()[::1571]
    tensors = {"hidden": hidden}
    for name in TUNED:
        kind = gguf.GGMLQuantizationType[name.upper()]
        table = Ggml().quantize(weights, kind)
        product = Product(table, kind, 1, "plain")
        product.prepare(len(hidden))
        product.run(hidden)
        tensors |= {f"{name}.bytes": table, f"{name}.logits": product.logits}
    save_file(tensors, FOLDER / "rounding.safetensors")


if __name__ == "__main__":
    decoders()
    grid()
    rounding()

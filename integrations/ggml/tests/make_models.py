"""Writes GGUF models for the backend's tests and its benchmark.

make_models.py FOLDER                   tiny models of random weights, and a LoRA
make_models.py FOLDER SMOLLM2_FOLDER    SmolLM2 from its checkpoint, and random weights in Gemma 3 270M's shape
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
RANDOM = np.random.default_rng(1)


@dataclass
class Shape:
    rows: int = 8192
    width: int = 256
    layers: int = 1
    hidden: int = 256
    heads: int = 4
    kv_heads: int = 4
    head_width: int = 64


def start(path: Path, family: str, shape: Shape) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, family)
    writer.add_context_length(2048)
    writer.add_vocab_size(shape.rows)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    return writer


def finish(writer: gguf.GGUFWriter, tensors: dict[str, Floats]) -> None:
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float16) if values.ndim == 2 else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def noise(*size: int) -> Floats:
    return RANDOM.standard_normal(size, np.float32) * np.float32(size[-1] ** -0.5 if len(size) == 2 else 1)


def random_layer(family: str, shape: Shape) -> dict[str, Floats]:
    queries, keys, ones = shape.heads * shape.head_width, shape.kv_heads * shape.head_width, np.ones(shape.width, "f")
    layer: dict[str, Floats] = {
        "attn_norm.weight": ones,
        "attn_q.weight": noise(queries, shape.width),
        "attn_k.weight": noise(keys, shape.width),
        "attn_v.weight": noise(keys, shape.width),
        "attn_output.weight": noise(shape.width, queries),
        "ffn_up.weight": noise(shape.hidden, shape.width),
        "ffn_down.weight": noise(shape.width, shape.hidden),
    }
    if family == "phi2":
        return layer | {name.replace("weight", "bias"): noise(len(values)) for name, values in layer.items()}
    layer |= {"ffn_norm.weight": ones, "ffn_gate.weight": noise(shape.hidden, shape.width)}
    if family.startswith("gemma"):
        layer |= {"post_attention_norm.weight": ones, "post_ffw_norm.weight": ones}
    if family == "gemma3":
        layer |= {f"attn_{side}_norm.weight": np.ones(shape.head_width, "f") for side in "qk"}
    return layer


def write_random(path: Path, family: str, shape: Shape, is_tied: bool, suppresses: bool = False) -> None:
    writer = start(path, family, shape)
    writer.add_tokenizer_model("llama" if suppresses else "none")
    if suppresses:
        writer.add_token_list([f"<0x{id:02X}>" for id in range(shape.rows)])
        writer.add_array("tokenizer.ggml.suppress_tokens", [id for id in range(shape.rows) if id % 4 != 0])
    writer.add_sliding_window(512)
    writer.add_logit_scale(0.25)
    if family == "gemma2":
        writer.add_final_logit_softcapping(3.0)
    # The signs keep a tied model from repeating its last token for ever.
    tensors = {"token_embd.weight": noise(shape.rows, shape.width), "output_norm.weight": np.sign(noise(shape.width))}
    if not is_tied:
        tensors["output.weight"] = noise(shape.rows, shape.width)
    if family == "phi2":
        tensors |= {"output.bias": noise(shape.rows), "output_norm.bias": noise(shape.width) / 9}
    for layer in range(shape.layers):
        tensors |= {f"blk.{layer}.{name}": values for name, values in random_layer(family, shape).items()}
    finish(writer, tensors)


def write_lora(path: Path, shape: Shape) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 32)
    finish(writer, {"output.weight.lora_a": noise(32, shape.width), "output.weight.lora_b": noise(shape.rows, 32)})


def write_smollm2(path: Path, folder: Path) -> None:
    from safetensors import deserialize

    shape = Shape(rows=49152, width=576, layers=30, hidden=1536, heads=9, kv_heads=3)
    writer = start(path, "llama", shape)
    writer.add_rope_freq_base(json.loads((folder / "config.json").read_text())["rope_theta"])
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if id in special else gguf.TokenType.NORMAL for id in range(len(ids))]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers), {}
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):  # type: ignore[no-untyped-call]
        halves = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
        values = gguf.dequantize(halves, gguf.GGMLQuantizationType.BF16)
        if "q_proj" in name or "k_proj" in name:
            # transformers rotates each half of a head against the other, and llama.cpp adjacent pairs.
            values = values.reshape(-1, 2, shape.head_width // 2, shape.width).swapaxes(1, 2).reshape(values.shape)
        tensors[str(names.get_name(name, try_suffixes=[".weight"]))] = values
    finish(writer, tensors)


def main() -> None:
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    if len(sys.argv) > 2:
        write_smollm2(out / "smollm2.gguf", Path(sys.argv[2]))
        gemma = Shape(rows=262144, width=640, layers=18, hidden=2048, kv_heads=1, head_width=256)
        write_random(out / "gemma3.gguf", "gemma3", gemma, is_tied=True)
        return
    write_random(out / "untied.gguf", "llama", Shape(), is_tied=False)
    write_random(out / "suppressing.gguf", "llama", Shape(), is_tied=False, suppresses=True)
    write_lora(out / "lora.gguf", Shape())
    for family in ["llama", "granite", "gemma2", "phi2"]:
        write_random(out / f"{family}.gguf", family, Shape(), is_tied=family != "phi2")


if __name__ == "__main__":
    main()

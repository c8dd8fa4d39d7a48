"""Writes a checkpoint's head alone as a GGUF, quantised by ggml.

Usage: head_as_gguf.py MODEL_ID TENSOR FORMAT OUT.gguf [BIAS].

Run `build` first.
"""

import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from screening import write


def main() -> None:
    model, tensor, kind, out, *bias = sys.argv[1:]
    with safe_open(hf_hub_download(model, "model.safetensors"), "pt") as file:
        weights, *biases = [file.get_tensor(name).float().numpy() for name in [tensor, *bias]]
    write(Path(out), weights, gguf.GGMLQuantizationType[kind.upper()], *biases)


if __name__ == "__main__":
    main()

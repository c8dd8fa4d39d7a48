"""ggml through ctypes: its quantisers, its decoders and its matrix product.

As a program, `ggml.py TABLE.gguf THREADS plain|repack|vulkan|ik|ik-repack` is a worker for compare.py. The last two are
the ggml of ik_llama.cpp.
"""

import ctypes
import os
import sys
import time
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

BUILT = Path(os.environ.get("PEERS_DIR", Path(__file__).parent / "target"))
LIBRARIES = {"cpu": "ggml/lib/libggml-cpu.*", "vulkan": "ggml-vulkan/lib/libggml-vulkan.*", "ik": "ik/lib/libggml.*"}
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class UnsupportedError(Exception):
    """This buffer type does not take this format."""


class Ggml:
    """One build of ggml's shared libraries."""

    def __init__(self, backend: str = "cpu") -> None:
        self.library = ctypes.CDLL(str(next(BUILT.glob(LIBRARIES[backend]))))

    def call(self, name: str, *args: Any, returns: Any = c_void_p) -> Any:
        """Plain integers go as 64 bits, which suits pointers and sizes; arrays go as their address."""
        function = getattr(self.library, name)
        function.restype = returns
        plain = [arg.ctypes.data if isinstance(arg, np.ndarray) else arg for arg in args]
        return function(*[c_int64(arg) if isinstance(arg, int) else arg for arg in plain])

    def quantize(self, weights: Floats, kind: gguf.GGMLQuantizationType) -> Bytes:
        rows, width = weights.shape
        out = np.zeros(gguf.quant_shape_to_byte_shape((rows, width), kind), np.uint8)
        self.call("ggml_quantize_chunk", c_int(kind), np.ascontiguousarray(weights), out, 0, rows, width, None)
        return out

    def dequantize(self, table: Bytes, kind: gguf.GGMLQuantizationType) -> Floats:
        out = np.zeros(gguf.quant_shape_from_byte_shape(table.shape, kind), np.float32)
        if kind.name == "F32":
            return table.view(np.float32)
        floats = {"F16": "ggml_fp16_to_fp32_row", "BF16": "ggml_bf16_to_fp32_row"}
        self.call(
            floats.get(kind.name, "dequantize_row_" + kind.name.lower().replace("_k", "_K")), table, out, out.size
        )
        return out

    def context(self) -> int:
        return int(self.call("ggml_init", InitParams(1 << 20, None, True)))


class Product:
    """A table in one of ggml's buffers, and `ggml_mul_mat` on it from host input to host result."""

    def __init__(self, table: Bytes, kind: gguf.GGMLQuantizationType, threads: int, mode: str) -> None:
        self.ggml = Ggml({"vulkan": "vulkan", "ik": "ik", "ik-repack": "ik"}.get(mode, "cpu"))
        call = self.ggml.call
        if mode == "vulkan":
            self.backend = call("ggml_backend_vk_init", 0)
        else:
            self.backend = call("ggml_backend_cpu_init")
            call("ggml_backend_cpu_set_n_threads", self.backend, c_int(threads))
        if mode.startswith("ik"):
            self.device = "CPU"
        else:
            device = call("ggml_backend_get_device", self.backend)
            self.device = str(call("ggml_backend_dev_description", device, returns=c_char_p).decode())
        buffer_type = call("ggml_backend_get_default_buffer_type", self.backend)
        if mode == "repack":
            registry = call("ggml_backend_dev_backend_reg", device)
            address = call("ggml_backend_reg_get_proc_address", registry, b"ggml_backend_dev_get_extra_bufts")
            buffer_type = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(device)[0]
        self.rows, self.width = gguf.quant_shape_from_byte_shape(table.shape, kind)
        context = self.ggml.context()
        self.table = call("ggml_new_tensor_2d", context, c_int(kind), self.width, self.rows)
        call("ggml_backend_alloc_ctx_tensors_from_buft", context, buffer_type)
        self.prepare(1)
        if not call("ggml_backend_supports_op", self.backend, self.result, returns=c_bool):
            raise UnsupportedError
        call("ggml_backend_tensor_set", self.table, table, 0, table.nbytes)
        if mode == "ik-repack":
            if call("iqk_repacked_type", self.table, returns=c_int) == kind:
                raise UnsupportedError
            call("iqk_repack_tensor", self.table)

    def prepare(self, batch: int) -> None:
        call, context = self.ggml.call, self.ggml.context()
        self.hidden = call("ggml_new_tensor_2d", context, c_int(0), self.width, batch)
        self.result = call("ggml_mul_mat", context, self.table, self.hidden)
        self.graph = call("ggml_new_graph", context)
        call("ggml_build_forward_expand", self.graph, self.result)
        call("ggml_backend_alloc_ctx_tensors", context, self.backend)
        self.logits = np.zeros((batch, self.rows), np.float32)

    def run(self, hidden: Floats) -> float:
        """Fills `logits`, and returns the milliseconds. On the CPU, copying the result out is not counted."""
        call = self.ggml.call
        start = time.perf_counter()
        call("ggml_backend_tensor_set", self.hidden, hidden, 0, hidden.nbytes)
        if call("ggml_backend_graph_compute", self.backend, self.graph, returns=c_int) != 0:
            raise RuntimeError("ggml failed")
        computed = time.perf_counter()
        call("ggml_backend_tensor_get", self.result, self.logits, 0, self.logits.nbytes)
        on_cpu = call("ggml_backend_name", self.backend, returns=c_char_p) == b"CPU"
        return ((computed if on_cpu else time.perf_counter()) - start) * 1e3


def main() -> None:
    tensor = gguf.GGUFReader(sys.argv[1]).tensors[0]
    try:
        product = Product(tensor.data.view(np.uint8), tensor.tensor_type, int(sys.argv[2]), sys.argv[3])
    except UnsupportedError:
        return
    print(product.device, flush=True)
    for line in sys.stdin:
        request, *paths = line.rstrip("\n").split("\t")
        if request == "use":
            hidden = np.fromfile(paths[0], np.float32)
            product.prepare(hidden.size // product.width)
        milliseconds = product.run(hidden)
        if request == "use":
            product.logits.tofile(paths[1])
        print(milliseconds, flush=True)


if __name__ == "__main__":
    main()

"""Makes tiny ONNX models in tests/fixtures/onnx, and the rows and logits that onnxruntime gets from them.

Each graph is two ends with no layers: `input_ids` to `rows`, and `hidden` to `logits`.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent.parent / "tests/fixtures/onnx"
# Three blocks of 32, so that a row's zero points do not fill their bytes.
ROWS, WIDTH = 20, 96
RANDOM = np.random.default_rng(21)


def floats(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def random_bytes(*shape: int) -> Any:
    return RANDOM.integers(0, 256, shape, np.uint8)


def port(name: str, kind: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, kind, None)


@dataclass
class Graph:
    nodes: list[Any] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)

    def node(self, op: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        out = out or f"{op}_{len(self.nodes)}"
        domain = "com.microsoft" if op in ("MatMulNBits", "GatherBlockQuantized") else ""
        self.nodes.append(helper.make_node(op, inputs, [out], domain=domain, **attributes))
        return out

    def tensor(self, name: str, values: Any) -> str:
        self.tensors.append(numpy_helper.from_array(values, name))
        return name

    def listed(self, name: str, kind: int, values: Any) -> str:
        """A tensor in the field of its type, and not in `raw_data`."""
        self.tensors.append(helper.make_tensor(name, kind, values.shape, values.flatten()))
        return name

    def nibbles(self, name: str, kind: int, *shape: int) -> str:
        packed = random_bytes(int(np.prod(shape)) // 2).tobytes()
        self.tensors.append(helper.make_tensor(name, kind, shape, packed, raw=True))
        return name

    def constant(self, values: Any) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def as_floats(self, value: str, out: str = "") -> str:
        return self.node("Cast", value, out=out, to=TensorProto.FLOAT)

    def model(self) -> Any:
        inputs = [port("input_ids", TensorProto.INT64), port("hidden")]
        graph = helper.make_graph(self.nodes, "ends", inputs, [port("rows"), port("logits")], self.tensors)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=versions)


def tied_and_capped() -> Any:
    """As Gemma 2 is exported."""
    g = Graph()
    table, cap = g.tensor("table", floats(ROWS, WIDTH)), g.constant(np.float32(30))
    g.node("Mul", g.node("Gather", table, "input_ids"), g.as_floats(g.constant(np.float64(9.75))), out="rows")
    product = g.node("MatMul", "hidden", g.node("Transpose", table, perm=[1, 0]))
    g.node("Mul", cap, g.node("Tanh", g.node("Div", product, cap)), out="logits")
    return g.model()


def scaled_before_the_head() -> Any:
    """As T5, which scales its states, with a factor that is an attribute and comes after a new shape."""
    g = Graph()
    table = g.tensor("table", floats(ROWS, WIDTH))
    rows = g.node("Reshape", g.node("Gather", table, "input_ids"), g.constant([-1, WIDTH]))
    g.node("Mul", rows, g.node("Constant", value_float=12.0), out="rows")
    scaled = g.node("Mul", "hidden", g.constant(np.float32(WIDTH**-0.5)))
    g.node("Gemm", scaled, table, g.tensor("bias", floats(ROWS)), out="logits", transB=1)
    return g.model()


def untied_halves() -> Any:
    g = Graph()
    table = g.tensor("table", floats(ROWS, WIDTH).astype(np.float16))
    g.as_floats(g.node("Gather", table, g.node("Cast", "input_ids", to=TensorProto.INT32)), out="rows")
    head = g.listed("head", TensorProto.FLOAT16, floats(WIDTH, ROWS).astype(np.float16))
    biased = g.node(
        "Add", g.listed("bias", TensorProto.FLOAT, floats(ROWS)), g.node("MatMul", "hidden", g.as_floats(head))
    )
    g.node("Div", biased, g.constant(np.float32(8)), out="logits")
    return g.model()


def gemm() -> Any:
    g = Graph()
    table = g.tensor("table", floats(ROWS, WIDTH))
    g.node("Gather", table, "input_ids", out="rows")
    g.node("Gemm", "hidden", table, g.tensor("bias", floats(ROWS)), out="logits", transB=1, alpha=0.5)
    return g.model()


def tied_and_stored_twice() -> Any:
    g, table = Graph(), floats(ROWS, WIDTH)
    g.node("Gather", g.tensor("table", table), "input_ids", out="rows")
    g.node("MatMul", "hidden", g.tensor("head", table.T), out="logits")
    return g.model()


def merged() -> Any:
    """As Optimum's merged decoders, whose nodes are all inside an `If`."""

    def branch(name: str) -> Any:
        inner = Graph()
        inner.node("Gather", "table", "input_ids", out=f"{name}_rows")
        inner.node("MatMul", "hidden", inner.node("Transpose", "table", out=f"{name}_head"), out=f"{name}_logits")
        return helper.make_graph(inner.nodes, name, [], [port(f"{name}_rows"), port(f"{name}_logits")])

    g = Graph()
    g.tensor("table", floats(ROWS, WIDTH))
    choice = helper.make_node(
        "If", [g.constant(True)], ["rows", "logits"], then_branch=branch("a"), else_branch=branch("b")
    )
    g.nodes.append(choice)
    return g.model()


def shared_blocks(bits: int, with_zeros: bool, block: int = 32, scales_in: Any = np.float32) -> Any:
    """As onnxruntime-genai exports a tied model."""
    g, blocks = Graph(), WIDTH // block
    codes = g.tensor("codes", random_bytes(ROWS, blocks, block * bits // 8))
    parts = [g.tensor("scales", (floats(ROWS, blocks) / 2**bits).astype(scales_in))]
    parts += [g.tensor("zeros", random_bytes(ROWS, -(-blocks * bits // 8)))] if with_zeros else []
    flat = g.node("Reshape", codes, g.constant([0, -1]))
    g.as_floats(g.node("GatherBlockQuantized", flat, "input_ids", *parts, bits=bits, block_size=block), out="rows")
    hidden = g.node("Cast", "hidden", to=helper.np_dtype_to_tensor_dtype(np.dtype(scales_in)))
    product = g.node("MatMulNBits", hidden, codes, *parts, K=WIDTH, N=ROWS, bits=bits, block_size=block)
    g.as_floats(product, out="logits")
    return g.model()


def padded_with_float_zeros() -> Any:
    """Its blocks of 64 do not fill a row, and its embedding's nibbles have no zero points."""
    g = Graph()
    codes, scales = g.nibbles("table", TensorProto.UINT4, ROWS, WIDTH), g.tensor("table_scales", floats(ROWS, 2))
    g.node("GatherBlockQuantized", codes, "input_ids", scales, out="rows", block_size=64)
    head = [g.tensor("head", random_bytes(ROWS, 2, 32)), g.tensor("scales", floats(ROWS * 2))]
    head += [g.tensor("zeros", 8 + floats(ROWS * 2)), "", g.tensor("bias", floats(ROWS))]
    g.node("MatMulNBits", "hidden", *head, out="logits", K=WIDTH, N=ROWS, bits=4, block_size=64)
    return g.model()


def signed_with_zeros() -> Any:
    g = Graph()
    parts = [g.tensor("scales", floats(ROWS, 3)), g.nibbles("zeros", TensorProto.INT4, ROWS, 3)]
    codes = g.nibbles("table", TensorProto.INT4, ROWS, WIDTH)
    g.node("GatherBlockQuantized", codes, "input_ids", *parts, out="rows", block_size=32)
    g.node("MatMul", "hidden", g.tensor("head", floats(WIDTH, ROWS)), out="logits")
    return g.model()


def quantised(is_symmetric: bool) -> Any:
    """By onnxruntime's own quantiser."""
    ops = ("MatMul", "Gather")
    quantiser = MatMulNBitsQuantizer(
        tied_and_stored_twice(), block_size=32, is_symmetric=is_symmetric, op_types_to_quantize=ops
    )
    quantiser.process()
    return quantiser.model.model


def main() -> None:
    models = {
        "tied_capped": tied_and_capped(),
        "tied_gemm": gemm(),
        "tied_stored_twice": tied_and_stored_twice(),
        "tied_merged": merged(),
        "halves": untied_halves(),
        "padded": padded_with_float_zeros(),
        "signed": signed_with_zeros(),
        "quantised": quantised(is_symmetric=False),
        "quantised_symmetric": quantised(is_symmetric=True),
        "tied_q2": shared_blocks(2, with_zeros=False),
        "tied_q4": shared_blocks(4, with_zeros=False),
        "tied_q4_zeros": shared_blocks(4, with_zeros=True),
        "tied_q4_blocks_of_16": shared_blocks(4, with_zeros=True, block=16),
        "tied_q4_in_f16": shared_blocks(4, with_zeros=False, scales_in=np.float16),
        "tied_q8": shared_blocks(8, with_zeros=False),
        "tied_q8_zeros": shared_blocks(8, with_zeros=True),
        "tied_external": shared_blocks(4, with_zeros=True),
        "tied_scaled_before": scaled_before_the_head(),
    }
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    expected = {"hidden": floats(3, WIDTH)}
    for name, model in models.items():
        path = FOLDER / f"{name}.onnx"
        onnx.save(model, path, save_as_external_data="external" in name, location=f"{path.name}.data", size_threshold=0)
        outputs = onnxruntime.InferenceSession(path).run(
            None, {"input_ids": np.arange(ROWS), "hidden": expected["hidden"]}
        )
        expected[f"{name}.rows"], expected[f"{name}.logits"] = outputs
    save_file(expected, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()

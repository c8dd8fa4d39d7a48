"""Counts the cycles of bookend's inner loops and of ggml's with llvm-mca, for processors that are not at hand.

These are counts from LLVM's models, and no times: they take every load to hit the L1 cache and every branch to be free.
A kernel's loop is the innermost one with the most products, so what ggml does outside it for each block is left out.
bookend's are whole: for 16 tokens, a sixteenth of its unpacking is added.

It needs llvm-mca and llvm-objdump from LLVM 20 or later on the PATH, g++ and g++-aarch64-linux-gnu.
"""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ggml import BUILT

ROOT = Path(__file__).parents[2]
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
BATCH = 16
# bookend's type for each format, the weights of a block, and whether its groups are signed, split and have mins.
FORMATS = {
    "q4_0": ("Q4_0", 32, "false, false, false"),
    "q4_K": ("Q4K", 256, "false, false, true"),
    "q6_K": ("Q6K", 256, "false, true, false"),
}


@dataclass(frozen=True)
class Processor:
    name: str
    target: str
    model: str
    # For ggml.
    flags: str
    interleave: dict[str, str]
    # For bookend: patterns for its types, and the rows in a register and the tokens in a pass.
    multiplier: str
    simd: str
    lanes: int
    tokens: int


X86_REPACKS = {"q4_0": "8x8", "q4_K": "8x8"}
PROCESSORS = [
    Processor(
        "Zen 4",
        X86,
        "znver4",
        "-march=icelake-server -mtune=znver3",
        X86_REPACKS,
        "Vnni<Avx2<true>>",
        "Avx2<true>",
        16,
        8,
    ),
    Processor(
        "Alder Lake", X86, "alderlake", "-march=alderlake", X86_REPACKS, "Vnni<Avx2<false>>", "Avx2<false>", 8, 4
    ),
    Processor(
        "Apple M1",
        ARM,
        "apple-m1",
        "-march=armv8.4-a+dotprod",
        {"q4_0": "4x4", "q4_K": "8x4", "q6_K": "8x4"},
        "Plain<Neon<true>, Vectors>",
        "Neon<true>",
        8,
        4,
    ),
    Processor(
        "Neoverse V2",
        ARM,
        "neoverse-v2",
        "-march=armv8.6-a+dotprod+i8mm",
        {"q4_0": "4x8", "q4_K": "8x8", "q6_K": "8x8"},
        "I8mm",
        "Neon<true>",
        8,
        4,
    ),
]

Function = list[tuple[int, str]]


def output(*command: str | Path, text: str | None = None, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, input=text, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def disassemble(path: Path, target: str) -> dict[str, Function]:
    """Each function's instructions and their addresses, by its name without modules."""
    features = ["--mattr=+all"] if target == ARM else []
    listing = output("llvm-objdump", "-d", "--no-show-raw-insn", "--demangle", "--show-all-symbols", *features, path)
    functions: dict[str, Function] = {}
    current: Function = []
    for line in listing.splitlines():
        if name := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            # Functions with the same code have been merged, so several names may stand together.
            current = [] if current else current
            functions[re.sub(r"\b[a-z_0-9]+::(?=\w)", "", name[1])] = current
        elif instruction := re.match(r"\s*([0-9a-f]+):\s+(.*)", line):
            current.append((int(instruction[1], 16), re.split(r" <| # |//", instruction[2])[0].strip()))
    return functions


@cache
def our_functions(target: str) -> dict[str, Function]:
    folder, env = BUILT / "cycles", {**os.environ, "RUSTFLAGS": "-Csymbol-mangling-version=v0"}
    build = ["build", "--locked", "--release", "-p", "bookend-kernels", "--target", target]
    output(ROOT / ".ci/cross-cargo", target, *build, "--target-dir", str(folder), env=env)
    return disassemble(folder / target / "release/libbookend_kernels.rlib", target)


def ggml_functions(processor: Processor) -> dict[str, Function]:
    metadata = output(
        "cargo",
        "metadata",
        "--format-version",
        "1",
        "--manifest-path",
        "benches/peers/Cargo.toml",
        "--features",
        "ggml-sources",
    )
    crate = next(package for package in json.loads(metadata)["packages"] if package["name"] == "llama-cpp-sys-2")
    ggml = Path(crate["manifest_path"]).parent / "llama.cpp/ggml"
    prefix, arch = ("aarch64-linux-gnu-", "arm") if processor.target == ARM else ("", "x86")
    includes = [f"-I{ggml / folder}" for folder in ["include", "src", "src/ggml-cpu"]]
    functions: dict[str, Function] = {}
    with tempfile.TemporaryDirectory() as folder:
        for compiler, source in [("gcc", "quants.c"), ("g++", "repack.cpp")]:
            path, built = ggml / "src/ggml-cpu/arch" / arch / source, Path(folder) / "built.o"
            output(prefix + compiler, "-O3", "-DNDEBUG", *processor.flags.split(), *includes, "-c", path, "-o", built)
            functions |= disassemble(built, processor.target)
    return functions


def is_branch(instruction: str) -> bool:
    return bool(re.match(r"(j\w+|b|b\.\w+|[ct]bn?z)\s", instruction))


def products(instructions: list[str]) -> int:
    """Of bytes."""
    count = 0
    for instruction in instructions:
        if re.search(r"vpdpbusd|vpmaddubsw", instruction):
            count += {"z": 64, "y": 32, "x": 16}[re.findall(r"%([xyz])mm", instruction)[-1]]
        count += {"sdot": 16, "smmla": 32}.get(instruction.split()[0], 0)
    return count


def inner_loop(functions: dict[str, Function], pattern: str) -> list[str]:
    """The innermost loop with the most products, or else the most vector work, in the functions whose names match."""
    loops = []
    for function in (function for name, function in functions.items() if re.search(pattern, name)):
        jumps = [
            (int(text.split()[-1], 16), at)
            for at, text in function
            if is_branch(text) and "0x" in text.split()[-1] and "*" not in text
        ]
        bodies = {
            (start, end): [text for at, text in function if start <= at <= end] for start, end in jumps if start < end
        }
        working = {
            span: body
            for span, body in bodies.items()
            if vector_work(body) > 8 and not any("ret" in text for text in body)
        }
        for (start, end), body in working.items():
            if not any(start <= other[0] and other[1] <= end and other != (start, end) for other in working):
                loops.append([text for text in body if not is_branch(text)])
    if not loops:
        raise SystemExit(f"no loop in {pattern}")
    return max(loops, key=lambda body: (products(body), vector_work(body)))


def vector_work(instructions: list[str]) -> int:
    return sum(bool(re.search(r"%[xyz]mm|\bv\d+\.", instruction)) for instruction in instructions)


def cycles(processor: Processor, loop: list[str]) -> float:
    """Of one turn."""
    turns, text = 100, "\n".join(re.sub(r"^adrp\s.*", "nop", instruction) for instruction in loop)
    report = output(
        "llvm-mca", f"-mtriple={processor.target}", f"-mcpu={processor.model}", f"-iterations={turns}", text=text
    )
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / turns


def for_32_products(processor: Processor, loop: list[str]) -> float:
    return cycles(processor, loop) * 32 / products(loop)


def ours(processor: Processor, name: str, batch: int) -> float:
    functions, (kind, block, coding) = our_functions(processor.target), FORMATS[name]
    multiplier = re.escape(processor.multiplier)
    if batch == 1:
        pattern = rf"Single<{multiplier}, {kind}, 1>>::multiply_apart"
        return for_32_products(processor, inner_loop(functions, pattern))
    passes = inner_loop(functions, rf"Pass<{coding}>>::add<{multiplier}, {processor.tokens},")
    unpacking = inner_loop(functions, rf"unpack<{re.escape(processor.simd)}, \w+, {kind}>")
    return for_32_products(processor, passes) + cycles(processor, unpacking) * 32 / (block * processor.lanes * batch)


def theirs(processor: Processor, functions: dict[str, Function], name: str, batch: int) -> float:
    operation, interleave = "gemv" if batch == 1 else "gemm", processor.interleave.get(name)
    # On x86, Q4_0's loops are in a template.
    template = f"|^void {operation}_q4_b32_8x8_q8_0_lut_avx<block<4, 8>" if name == "q4_0" else ""
    pattern = f"^ggml_{operation}_{name}_{interleave}_{template}" if interleave else f"^ggml_vec_dot_{name}_"
    return for_32_products(processor, inner_loop(functions, pattern))


def main() -> None:
    # For one token, Q4_0 multiplies 16-bit levels, which are no products of bytes.
    cases = [(name, batch) for batch in [1, BATCH] for name in FORMATS if (name, batch) != ("q4_0", 1)]
    print("| Processor |", " | ".join(f"{name.lower()}, {batch}" for name, batch in cases), "|")
    print("|---" * (len(cases) + 1) + "|")
    for processor in PROCESSORS:
        functions = ggml_functions(processor)
        cells = [f"{ours(processor, *case):.2f} / {theirs(processor, functions, *case):.2f}" for case in cases]
        print(f"| {processor.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

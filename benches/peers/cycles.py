"""Counts the cycles of bookend's block kernels and of ggml's with llvm-mca, for processors that are not at hand.

These are counts from LLVM's models, and no times: they take every load to hit the L1 cache and every branch to be free.
Each side multiplies the same shape in its repacked layout, and every instruction that it runs is counted, but for the
rounding of the states. A cell is the cycles for 32 products: bookend's, and then ggml's.

Usage: cycles.py [PROCESSOR..]. It needs llvm-mca and llvm-objdump from LLVM 20 or later on the PATH, g++,
g++-aarch64-linux-gnu and qemu-user. The x86-64 rows need a processor that has their instructions.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from executed import ARM, X86, trace
from ggml import BUILT

ROOT = Path(__file__).parents[2]
ROWS, WIDTH = 32, 2048
BATCHES = [1, 8]
FORMATS = ["q4_0", "q4_K", "q5_K", "q6_K"]


@dataclass(frozen=True)
class Processor:
    target: str
    model: str
    # As bookend names them.
    instructions: str
    # For ggml.
    flags: str
    interleave: dict[str, str]


X86_REPACKS = {"q4_0": "8x8", "q4_K": "8x8"}
DOTPROD_REPACKS = {"q4_0": "4x4", "q4_K": "8x4", "q5_K": "8x4", "q6_K": "8x4"}
I8MM_REPACKS = {"q4_0": "4x8", "q4_K": "8x8", "q5_K": "8x8", "q6_K": "8x8"}
PROCESSORS = {
    "Zen 4": Processor(X86, "znver4", "avx512+vnni", "-march=icelake-server -mtune=znver3", X86_REPACKS),
    "Alder Lake": Processor(X86, "alderlake", "avx2+vnni", "-march=alderlake", X86_REPACKS),
    "Apple M1": Processor(ARM, "apple-m1", "neon+dotprod", "-march=armv8.4-a+dotprod", DOTPROD_REPACKS),
    "Neoverse V2": Processor(ARM, "neoverse-v2", "neon+i8mm", "-march=armv8.6-a+dotprod+i8mm", I8MM_REPACKS),
}


def output(*command: str | Path, text: str | None = None, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, input=text, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_ours(target: str) -> Path:
    folder, env = BUILT / "cycles", {**os.environ, "RUSTFLAGS": "-Crelocation-model=static"}
    build = ["build", "--locked", "--release", "-p", "bookend-peers", "--features", "kernels", "--target", target]
    output(ROOT / ".ci/cross-cargo", target, *build, "--target-dir", str(folder), env=env)
    return folder / target / "release/bookend-traced"


def build_ggml(processor: Processor, kernels: list[str]) -> None:
    """A program for each kernel, under its name."""
    peers = ["--manifest-path", "benches/peers/Cargo.toml", "--features", "ggml-sources"]
    packages = json.loads(output("cargo", "metadata", "--format-version", "1", *peers))["packages"]
    crate = next(package for package in packages if package["name"] == "llama-cpp-sys-2")
    ggml, built = Path(crate["manifest_path"]).parent / "llama.cpp/ggml", BUILT / "cycles" / processor.model
    compiler, arch = ("aarch64-linux-gnu-g++", "arm") if processor.target == ARM else ("g++", "x86")
    includes = [f"-I{ggml / folder}" for folder in ["include", "src", "src/ggml-cpu"]]
    folder = ggml / "src/ggml-cpu/arch" / arch
    sources = [folder / "repack.cpp", ROOT / "benches/peers/src/traced.cpp"]
    flags = ["-O3", "-DNDEBUG", "-ffunction-sections", *processor.flags.split(), *includes]
    built.mkdir(exist_ok=True)
    output(compiler, *flags, "-r", *sources, "-xc", folder / "quants.c", "-o", built / "all.o")
    for kernel in kernels:
        # A kernel's fallbacks are in the rest of ggml, and are not called.
        link = ["-static", "-Wl,--gc-sections,--unresolved-symbols=ignore-all"]
        names = f"-Wl,--defsym=as_dot={kernel},--defsym=as_interleaved={kernel}"
        output(compiler, built / "all.o", *link, names, "-o", built / kernel)


def ggml_kernel(processor: Processor, name: str, batch: int) -> str:
    states = "q8_K" if name.endswith("K") else "q8_0"
    if name not in processor.interleave:
        return f"ggml_vec_dot_{name}_{states}"
    return f"ggml_{'gemv' if batch == 1 else 'gemm'}_{name}_{processor.interleave[name]}_{states}"


def cycles(processor: Processor, instructions: list[str], batch: int) -> float:
    """For 32 products."""
    # The assembler takes no absolute address in these. A call would count as 100 cycles.
    jump = r"(notrack |bnd )?(j\w+|call\w*|ret\w*|b|b\.\w+|b[lr]+|[ct]bn?z|adrp?)(\s.*)?"
    text = "\n".join("nop" if re.fullmatch(jump, each) else each for each in instructions)
    report = output("llvm-mca", f"-mtriple={processor.target}", f"-mcpu={processor.model}", "-iterations=1", text=text)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) * 32 / (ROWS * WIDTH * batch)


def main() -> None:
    cases = [(name, batch) for batch in BATCHES for name in FORMATS]
    print("| Processor |", " | ".join(f"{name.upper()}, {batch}" for name, batch in cases), "|")
    print("|---" * (len(cases) + 1) + "|")
    for title in sys.argv[1:] or PROCESSORS:
        processor, cells = PROCESSORS[title], []
        ours, kernels = build_ours(processor.target), [ggml_kernel(processor, *case) for case in cases]
        build_ggml(processor, kernels)
        for (name, batch), kernel in zip(cases, kernels, strict=True):
            traces = [
                trace(ours, processor.target, processor.instructions, name, ROWS, WIDTH, batch),
                trace(BUILT / "cycles" / processor.model / kernel, processor.target, kernel, ROWS, WIDTH, batch),
            ]
            cells.append(" / ".join(f"{cycles(processor, each, batch):.2f}" for each in traces))
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

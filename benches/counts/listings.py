"""Reading what Mesa's compilers print: a shader's machine code, its loops, and its use of registers."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruction:
    # Whether it takes a slot of the unit that limits the GPU: on AMD the vector ALU, and elsewhere the one issue port.
    is_counted: bool = True
    # How many times it runs. Adreno repeats an instruction over adjacent registers.
    repeats: int = 1
    # The issue slots that it takes each time.
    slots: float = 1
    # The multiplications that one thread does in it each time, addresses aside.
    products: float = 0
    # What one thread reads from a buffer.
    loaded_bytes: int = 0


@dataclass(frozen=True)
class Shader:
    instructions: list[Instruction]
    # Each is the positions of its instructions.
    loops: list[frozenset[int]]
    registers: int
    # In the compiler's own unit.
    occupancy: str
    # Spilled registers, and bytes of scratch memory.
    spills: int


def number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    if not found:
        raise ValueError(f"the compiler printed nothing like {pattern!r}")
    return int(found[1])


class Code:
    """Instructions in order, and their loops: from the target of a backward branch to that branch."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.labels: dict[str, int] = {}
        self.loop_ends: dict[int, int] = {}

    def label(self, name: str) -> None:
        self.labels[name] = len(self.instructions)

    def branch(self, target: str) -> None:
        if target in self.labels:
            self.loop_ends[self.labels[target]] = len(self.instructions)

    def shader(self, registers: int, occupancy: str, spills: int) -> Shader:
        loops = [frozenset(range(start, end)) for start, end in self.loop_ends.items()]
        return Shader(self.instructions, loops, registers, occupancy, spills)


def amd_instruction(name: str, wave: int) -> Instruction:
    if load := re.match(r"(?:buffer|global)_load_(\w+)", name):
        sizes = {"byte": 1, "short": 2, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16, "dword": 4}
        named = next((size for word, size in sizes.items() if word in load[1]), None)
        return Instruction(is_counted=False, loaded_bytes=named or int(re.findall(r"\d+", load[1])[-1]) // 8)
    if name.startswith("v_wmma"):
        # 16 x 16 x 16 products, at four for each lane and cycle.
        return Instruction(products=4096 / wave, slots=1024 / wave)
    kinds = {r"v_dot4": 4, r"v_dot2|v_pk_(fma|mul)\w*_f16": 2, r"v_(dual_)?(fma|ma[dc]|mul)\w*_(f32|f16)": 1}
    products = next((count for pattern, count in kinds.items() if re.match(pattern, name)), 0)
    is_slow = re.match(r"v_mul_(lo|hi)_[ui]32|v_mad_(co_)?u64", name)
    return Instruction(is_counted=name.startswith("v_"), products=products, slots=4 if is_slow else 1)


def read_amd(text: str) -> list[Shader]:
    shaders = []
    for listing in text.split("disasm:\n")[1:]:
        code = Code()
        wave = 32 if "exec_lo" in listing else 64
        for line in listing.split("*** SHADER STATS")[0].splitlines():
            words = line.split(";")[0].split()
            if line.startswith("BB"):
                code.label(line.rstrip(":"))
            elif line.startswith("\t") and words:
                # Two instructions that issue together stand on one line, and count as two.
                names = [words[0], *(words[at + 1] for at, word in enumerate(words) if word == "::")]
                code.instructions += [amd_instruction(name, wave) for name in names]
                if "branch" in words[0]:
                    code.branch(words[1])
        spills = number(r"Spilled VGPRs: (\d+)", listing) + number(r"Scratch size: (\d+)", listing)
        waves = number(r"Subgroups per SIMD: (\d+)", listing)
        shaders.append(code.shader(number(r"\nVGPRs: (\d+)", listing), f"{waves} waves", spills))
    return shaders


def apple_instruction(name: str, operands: str) -> Instruction:
    if name == "load" and (load := re.search(r"i(\d+), ([xyzw]+)", operands)):
        return Instruction(loaded_bytes=int(load[1]) // 8 * len(load[2]))
    is_slow = re.fullmatch(r"\w+_to_\w+|convert|sh[lr]|asr|bf\w+|extr|imadd?|imul", name)
    return Instruction(products=int(name in ("ffma", "fmul", "hfma", "hmul")), slots=4 if is_slow else 1)


def read_apple(text: str) -> list[Shader]:
    shaders = []
    listings = text.split("shader: MESA_SHADER_COMPUTE")[1:]
    for listing, statistics in zip(listings, re.findall(r"CS shader: (.*)", text), strict=True):
        code = Code()
        lines = re.findall(r"(?m)^ *([0-9a-f]+): [0-9a-f]+ +(\S+) *(.*)$", listing)
        # The preamble, which runs once for a dispatch, follows with addresses of its own.
        preamble = next((at for at, line in enumerate(lines) if at > 0 and line[0] == "0"), len(lines))
        for address, name, operands in lines[:preamble]:
            code.label(str(int(address, 16)))
            code.instructions.append(apple_instruction(name, operands))
            if name.startswith("jmp"):
                code.branch(str(int(address, 16) + int(operands)))
        spills = number(r"(\d+) scratch", statistics) + number(r"(\d+):\d+ spills", statistics)
        threads = number(r"(\d+) threads", statistics)
        # It counts halves of registers.
        shaders.append(code.shader((number(r"(\d+) gprs", statistics) + 1) // 2, f"{threads} threads", spills))
    return shaders


def nvidia_instruction(name: str) -> Instruction:
    if load := re.match(r"ld(?:\.global|g|c).*\.[bui](\d+)$", name):
        return Instruction(loaded_bytes=0 if name.startswith("ldc") else int(load[1]) // 8)
    if matrices := re.match(r"([hi])mma\.m(\d+)n(\d+)k(\d+)", name):
        # For each of 32 threads. The RTX 3090's tensor cores do two with f32 sums in a lane's cycle, or eight bytes.
        each = int(matrices[2]) * int(matrices[3]) * int(matrices[4]) / 32
        return Instruction(products=each, slots=each / (2 if matrices[1] == "h" else 8))
    kinds = {"idp4": 4, "hfma2": 2, "hmul2": 2, "ffma": 1, "fmul": 1}
    products = kinds.get(name.split(".")[0], 0)
    return Instruction(is_counted=name != "nop", products=products, slots=4 if re.match("[if]2[if]", name) else 1)


def natural_loop(header: int, predecessors: list[list[int]]) -> set[int]:
    """The blocks that lead back to a header. This compiler may put a loop's exit among them."""
    blocks, waiting = {header}, [block for block in predecessors[header] if block >= header]
    while waiting:
        if (block := waiting.pop()) not in blocks:
            blocks.add(block)
            waiting += predecessors[block]
    return blocks


def read_nvidia(text: str) -> list[Shader]:
    shaders = []
    for listing in re.findall(r"(?s)NAK IR after calc_instr_deps:\n(.*?)Encoded shader", text):
        instructions: list[Instruction] = []
        block_of: list[int] = []
        predecessors: list[list[int]] = []
        for line in listing.splitlines():
            if start := re.match(r"block.*\[(.*)\]", line):
                predecessors.append([int(block) for block in re.findall(r"\d+", start[1])])
            elif "// delay" in line:
                operation = re.sub(r"^@\S+", "", line.split("//")[0]).split(" = ")[-1]
                instructions.append(nvidia_instruction(operation.split()[0]))
                block_of.append(len(predecessors) - 1)
        headers = [block for block, before in enumerate(predecessors) if max(before, default=-1) >= block]
        bodies = [natural_loop(header, predecessors) for header in headers]
        loops = [frozenset(at for at, block in enumerate(block_of) if block in body) for body in bodies]
        spills = number(r"Spills to mem: (\d+)", listing) + number(r"SLM size: (\d+)", listing)
        warps = number(r"Max warps/SM: (\d+)", listing)
        shaders.append(Shader(instructions, loops, number(r"Num GPRs: (\d+)", listing), f"{warps} warps", spills))
    return shaders


def adreno_instruction(line: str, name: str) -> Instruction:
    if re.match(r"isam|ldib|ldg", name):
        lanes = re.search(r"\(([xyzw]+)\)|\.(\d)\.imm", line)
        count = (len(lanes[1]) if lanes[1] else int(lanes[2])) if lanes else 1
        bits = re.search(r"[.(][usf](8|16|32)", line)
        return Instruction(loaded_bytes=count * (int(bits[1]) if bits else 32) // 8)
    repeat = re.search(r"\(rpt(\d)\)", line)
    products = 4 if name.startswith("dp4acc") else int(bool(re.match(r"mad\.f|mul\.f", name)))
    return Instruction(is_counted=name != "nop", repeats=1 + int(repeat[1]) if repeat else 1, products=products)


def read_adreno(text: str) -> list[Shader]:
    shaders = []
    for listing in text.replace("MESA: info: ", "").split("Native code for")[1:]:
        code = Code()
        for line in listing.split("; CL: outputs")[0].splitlines()[1:]:
            if re.fullmatch(r"l\d+:", line):
                code.label(line[:-1])
            elif operation := re.match(r"(?:\(\w+\) ?)*([a-z][\w.]*)", line):
                code.instructions.append(adreno_instruction(line, operation[1]))
                if target := re.search(r"#(l\d+)", line):
                    code.branch(target[1])
        spills = len(re.findall(r"\bstp\.", listing))
        waves = number(r"(\d+) max_waves", listing)
        # It counts registers in fours.
        shaders.append(code.shader(4 * number(r"(\d+) full", listing), f"{waves} waves", spills))
    return shaders

"""The instructions that a program runs between its two calls of `trace_mark`. It must be linked at fixed addresses."""

import ctypes
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PTRACE_TRACEME, PTRACE_PEEKUSER, PTRACE_SINGLESTEP = 0, 3, 9
# In x86-64's `struct user`.
OFFSET_OF_RIP = 128


@cache
def disassemble(program: Path, target: str) -> tuple[dict[int, str], int]:
    """The instruction at each address, and the address of the mark."""
    features = ["--mattr=+all"] if target == ARM else []
    command = ["llvm-objdump", "-d", "--no-show-raw-insn", *features, str(program)]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = re.findall(r"^ *([0-9a-f]+):\s+(.*)", listing, re.MULTILINE)
    mark = re.findall(r"^([0-9a-f]+) <.*trace_mark.*>:", listing, re.MULTILINE)[0]
    return {int(address, 16): re.split(r" <| # |//", text)[0].strip() for address, text in lines}, int(mark, 16)


def under_qemu(command: list[str]) -> Iterator[int]:
    with tempfile.NamedTemporaryFile("r") as log:
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-d", "exec,nochain", "-D", log.name]
        # The variable's name changed in qemu 8.1.
        env = {**os.environ, "QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
        subprocess.run([*qemu, *command], check=True, env=env)
        yield from (int(line.split("/")[1], 16) for line in log if line.startswith("Trace"))


def step_by_step(command: list[str]) -> Iterator[int]:
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.restype, ptrace.argtypes = ctypes.c_long, [ctypes.c_long] * 4
    child = os.fork()
    if child == 0:
        ptrace(PTRACE_TRACEME, 0, 0, 0)
        os.execv(command[0], command)
    while os.WIFSTOPPED(status := os.waitpid(child, 0)[1]) and os.WSTOPSIG(status) == signal.SIGTRAP:
        yield ptrace(PTRACE_PEEKUSER, child, OFFSET_OF_RIP, 0)
        ptrace(PTRACE_SINGLESTEP, child, 0, 0)
    if status != 0:
        raise SystemExit(f"{command} failed")


def trace(program: Path, target: str, *arguments: object) -> list[str]:
    """Those of shared libraries are left out. x86-64 runs on this processor, and Arm under qemu."""
    instructions, mark = disassemble(program, target)
    addresses = list((under_qemu if target == ARM else step_by_step)([str(program), *map(str, arguments)]))
    start = addresses.index(mark)
    return [instructions[at] for at in addresses[start : addresses.index(mark, start + 1)] if at in instructions]

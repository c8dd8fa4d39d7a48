"""Times bookend against ggml, ik_llama.cpp and candle on the same table, in turn, and prints Markdown.

Run `build` first. Each side is a worker process that loads the table and prints its device, then answers a line for
each request: `use INPUT OUTPUT` (project raw f32 states and save the logits), `time` (once more, in milliseconds) and
`read` (GFLOP/s in f32 and on bytes, and the GB/s of each way to read memory). Every answer is checked against an f64
product before it is timed. Where a peer has two ways to do a case, both run and the faster counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from ggml import BUILT, Bytes, Ggml

# Quantising is slow, so this many distinct rows repeat down the table.
DISTINCT_ROWS = 1002
# Long enough for one worker's threads to stop spinning before the next starts.
REST_SECONDS = 0.03
# A wrong answer is off by about 1; ggml's rounding, by about 0.01.
WRONG = 0.05
# A peer that takes over this long, and twice as long as another, is timed only once.
SLOW_MS = 500
OURS = ["bookend", "mapped"]


class Worker:
    def __init__(self, peer: str, command: list[str | Path], threads: int) -> None:
        self.peer = peer
        limits = dict.fromkeys(["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "LP_NUM_THREADS"], str(threads))
        # ggml passes over a software adapter unless it is named.
        env = {"GGML_VK_VISIBLE_DEVICES": "0", **os.environ, **limits}
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        assert self.process.stdout
        self.device = self.process.stdout.readline().strip()
        if not self.device and self.process.wait() != 0:
            sys.exit(f"{command} failed")

    def ask(self, *request: str | Path) -> list[float]:
        assert self.process.stdin
        assert self.process.stdout
        print(*request, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.peer} stopped")
        return [float(word) for word in answer.split()]


def write_table(
    path: Path, kind: gguf.GGMLQuantizationType, rows: int, width: int, distinct_rows: int = DISTINCT_ROWS
) -> Bytes:
    """Writes the table, and returns its distinct rows."""
    weights = np.random.default_rng(0).normal(0, 0.05, (min(rows, distinct_rows), width)).astype(np.float32)
    distinct = Ggml().quantize(weights, kind)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("token_embd.weight", np.resize(distinct, (rows, distinct.shape[1])), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    os.sync()
    return distinct


def start_workers(table: Path, name: str, device: str, threads: int, only: list[str] | None = None) -> list[Worker]:
    ggml: list[str | Path] = [sys.executable, Path(__file__).with_name("ggml.py"), table, str(threads)]
    commands: list[tuple[str, list[str | Path]]]
    ours: list[str | Path] = [BUILT / "bookend/release/bookend-worker", table, str(threads), device]
    commands = [("bookend", ours)]
    if only and "mapped" in only:
        commands += [("mapped", [*ours, "mapped"])]
    commands += [("ggml", [*ggml, mode]) for mode in (["plain", "repack"] if device == "cpu" else ["vulkan"])]
    if only and "ik" in only:
        commands += [("ik", [*ggml, mode]) for mode in ["ik", "ik-repack"]]
    if device == "cpu":
        modes = ["quantized", "dense"] if name == "f16" else ["quantized"]
        commands += [("candle", [BUILT / "candle/release/candle-worker", table, mode]) for mode in modes]
    workers = [Worker(peer, command, threads) for peer, command in commands if not only or peer in only]
    return [worker for worker in workers if worker.device]


def take_turns(workers: list[Worker], rounds: int, with_ceilings: bool) -> tuple[list[float], list[float]]:
    """Each worker's median time, and the median of each ceiling."""
    times: list[list[float]] = [[] for _ in workers]
    ceilings = []
    for turn in range(rounds):
        for worker, samples in zip(workers, times, strict=True):
            peers = [each[0] for other, each in zip(workers, times, strict=True) if each and other.peer not in OURS]
            if turn and worker.peer not in OURS and samples[0] > max(SLOW_MS, 2 * min(peers)):
                continue
            time.sleep(REST_SECONDS)
            first = worker.ask("time")
            # A short call is timed again, with its threads awake.
            samples += worker.ask("time") + worker.ask("time") if first[0] < 100 else first
        if with_ceilings:
            time.sleep(REST_SECONDS)
            ceilings.append(workers[0].ask("read"))
    return list(map(statistics.median, times)), list(map(statistics.median, zip(*ceilings, strict=True)))


def ceiling_share(ceilings: list[float], name: str, table_bytes: int, flops: int, ms: float) -> str:
    """Of the ceiling that would take longest."""
    floats, integers, *reads = ceilings
    rate, unit = (integers, "GOP/s") if name.startswith("q") else (floats, "GFLOP/s")
    least, label = max((table_bytes / max(reads), f"{max(reads):.1f} GB/s"), (flops / rate, f"{rate:.0f} {unit}"))
    return f"{least / ms / 1e6:.0%} of {label}"


def compare(args: argparse.Namespace, name: str, folder: Path, peers: list[str]) -> None:
    rows, width = map(int, args.shape.split("x"))
    kind = gguf.GGMLQuantizationType[name.upper()]
    distinct = write_table(folder / "table.gguf", kind, rows, width)
    weights = gguf.dequantize(distinct, kind).astype(np.float64)
    workers = start_workers(folder / "table.gguf", name, args.device, args.threads, [*args.ours, *peers])
    print(name, {worker.peer: worker.device for worker in workers}, file=sys.stderr)
    for batch in map(int, args.batch.split(",")):
        hidden = np.random.default_rng(batch).normal(size=(batch, width)).astype(np.float32)
        hidden.tofile(folder / "hidden")
        expected = (hidden @ weights.T)[:, np.arange(rows) % len(weights)]
        errors = []
        for worker in workers:
            worker.ask("use", folder / "hidden", folder / "logits")
            found = np.fromfile(folder / "logits", np.float32).reshape(batch, rows)
            errors.append(float(np.sqrt(np.square(found - expected).sum() / np.square(expected).sum())))
            if not errors[-1] < WRONG:
                sys.exit(f"{worker.peer} is wrong on {name} at batch {batch}: relative error {errors[-1]:.1e}")
        (folder / "logits").unlink()
        medians, ceilings = take_turns(workers, args.rounds, with_ceilings=args.device == "cpu")
        results = list(zip(workers, medians, errors, strict=True))
        best = [min((ms, error) for worker, ms, error in results if worker.peer == peer) for peer in peers]
        cells = [name, str(batch), *(f"{ms:.2f}" for ms, _ in best)]
        for ours in medians[: len(args.ours)]:
            size, flops = rows * distinct.shape[1], 2 * batch * rows * width
            share = f", {ceiling_share(ceilings, name, size, flops, ours)}" if ceilings else ""
            ratios = " / ".join(f"{ms / ours:.2f}x" for ms, _ in best)
            cells.append(f"{ours:.2f} ({ratios}{share})")
        cells.append(f"{errors[0]:.0e}, {best[0][1]:.0e}")
        print("|", " | ".join(cells), "|", flush=True)
    for worker in workers:
        worker.process.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, or an adapter as for `bookend --device`")
    parser.add_argument("--shape", default="128256x2048")
    parser.add_argument("--format", default="f16,bf16,q8_0,q6_k,q5_k,q4_k,q4_0")
    parser.add_argument("--batch", default="1,2,4,8,64,512")
    parser.add_argument("--peers", default="ggml,ik,candle")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    peers = args.peers.split(",") if args.device == "cpu" else ["ggml"]
    args.ours = OURS if args.device == "cpu" else OURS[:1]
    columns = ["Format", "Batch", *(f"{side} ms" for side in [*peers, *args.ours]), "Error: bookend, ggml"]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.format.split(","):
            compare(args, name, Path(folder), peers)


if __name__ == "__main__":
    main()

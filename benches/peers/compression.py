"""Measures `--compress` on a random BF16 table of Gemma-2-2B's shape, and prints Markdown. Needs GNU time.

The load time and the peak memory are those of a whole `bookend project` on one state, with the file in the page cache.
Projection times come from `bookend bench`. The formats take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from compare import write_table

ROWS, WIDTH = 256_000, 2304
FORMATS = ["bf16", "sfp", "q8_0", "fp8", "q4_0"]
ROUNDS = 5


def main(bookend: str, folder: Path) -> None:
    table, hidden = folder / "table.gguf", folder / "h.npy"
    write_table(table, gguf.GGMLQuantizationType.BF16, ROWS, WIDTH)
    np.save(hidden, np.ones(WIDTH, np.float32))
    samples: dict[str, list[tuple[float, float, float]]] = {name: [] for name in FORMATS}
    reads = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        table.read_bytes()
        reads.append(time.perf_counter() - start)
        for name in FORMATS:
            common = [str(table), "--compress", name, "--device", "cpu", "--threads", "2"]
            project = [bookend, "project", *common, "--hidden", str(hidden), "--out", os.devnull]
            seconds, kib = subprocess.run(
                ["time", "-f", "%e %M", *project], capture_output=True, check=True
            ).stderr.split()
            report = subprocess.run(
                [bookend, "bench", *common, "--op", "project", "--batch", "1", "--json"],
                capture_output=True,
                check=True,
            )
            samples[name].append(
                (float(seconds), int(kib) / 1024, json.loads(report.stdout)["results"][0]["median_ms"])
            )
    print(f"Reading the file into memory takes {statistics.median(reads):.2f} s.\n")
    print("| Format | Load s | Peak MiB | Batch 1 ms | Against bf16 |\n|---|---|---|---|---|")
    for name, rounds in samples.items():
        load, peak, ms = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(ours[2] / base[2] for ours, base in zip(rounds, samples["bf16"], strict=True))
        print(f"| {name} | {load:.2f} | {peak:.0f} | {ms:.1f} | {ratio - 1:+.0%} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))

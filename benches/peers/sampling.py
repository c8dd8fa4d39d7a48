"""Times sampling against the projection alone, for bookend, llama.cpp and candle in turn, and prints Markdown.

Run `build` first. The workers are compare.py's, with one more request: `sample TOP_K TOP_P STRIDE` draws a token, under
a mask that allows every STRIDE-th row, and answers the milliseconds and the token. llama.cpp's time is ggml's product
plus its sampler chain.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from compare import REST_SECONDS, Worker, start_workers, write_table
from ggml import BUILT

CASES = {
    "top-k 40, top-p 0.95": (40, 0.95, 1),
    "top-p 0.95": (0, 0.95, 1),
    "top-k 40, top-p 0.95, a mask of 1%": (40, 0.95, 100),
}
# Larger than the last-level cache, so that a masked call finds none of its rows there.
EVICTION = np.ones(1 << 24)


def draw(worker: Worker, case: tuple[int, float, int], logits: np.ndarray) -> float:
    """One checked draw."""
    top_k, _, stride = case
    milliseconds, token = worker.ask("sample", *map(str, case))
    # Rounded states move a logit by up to about a hundredth of their spread.
    better = np.count_nonzero(logits[::stride] > logits[int(token)] + 0.05 * logits.std())
    if token % stride or better >= (top_k or len(logits)):
        sys.exit(f"{worker.peer} drew {token}, which {case} does not keep")
    return milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu, or an adapter as for `bookend --device`")
    parser.add_argument("--shape", default="128256x2048")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=41)
    args = parser.parse_args()
    rows, width = map(int, args.shape.split("x"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "table.gguf", gguf.GGMLQuantizationType.Q8_0, rows, width, distinct_rows=rows)
        np.random.default_rng(1).normal(size=width).astype(np.float32).tofile(folder / "hidden")
        workers = start_workers(folder / "table.gguf", "q8_0", args.device, args.threads)
        for worker in workers:
            worker.ask("use", folder / "hidden", folder / "logits")
        logits = np.fromfile(folder / "logits", np.float32)
        chain = Worker("llama.cpp", [BUILT / "ggml/llama-sampler", folder / "logits"], args.threads)

        times: dict[tuple[Worker, str], list[float]] = {}
        for _ in range(args.rounds):
            for worker in workers:
                time.sleep(REST_SECONDS)
                worker.ask("time")
                for label, case in CASES.items():
                    [alone] = worker.ask("time")
                    if case[2] > 1:
                        EVICTION.sum()
                    whole = alone + draw(chain, case, logits) if worker.peer == "ggml" else draw(worker, case, logits)
                    times.setdefault((worker, ""), []).append(alone)
                    times.setdefault((worker, label), []).append(whole / alone)
        for worker in [*workers, chain]:
            worker.process.communicate()

    medians = {key: statistics.median(samples) for key, samples in times.items()}
    fastest = {worker.peer: worker for worker in sorted(workers, key=lambda worker: -medians[worker, ""])}
    columns = [fastest[peer] for peer in ["bookend", "ggml", "candle"] if peer in fastest]
    print("| Call |", " | ".join(f"{worker.peer} ms" for worker in columns), "|\n" + "|---" * (1 + len(columns)) + "|")
    print("| projection alone |", " | ".join(f"{medians[worker, '']:.2f}" for worker in columns), "|")
    for label in CASES:
        cells = (f"{medians[w, ''] * medians[w, label]:.2f} ({medians[w, label]:.3f})" for w in columns)
        print(f"| {label} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()

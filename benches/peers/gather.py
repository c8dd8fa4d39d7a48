"""Times the gather side at 32000 x 768 against plain loops and PyTorch, in turn, and prints Markdown.

The worker is `cargo build --release --example gather_worker`. It answers `CASE IDS TOKENS` with the median microseconds
of a call on each run of TOKENS ids in the raw u32 file IDS, after checking the last answer.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from compare import REST_SECONDS, Worker

ROWS, WIDTH, TOKENS = 32000, 768, 256
CALLS = 41
ROUNDS = 15
FORMS = ["indexed", "strided"]


def in_torch(call: Callable[[Any], Any], ids: Any) -> float:
    times = []
    for run in torch.from_numpy(ids.astype(np.int64)).split(TOKENS):
        start = time.perf_counter()
        call(run)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def layouts(program: Path, threads: int, repeated: bool, file: Path) -> None:
    torch.set_num_threads(threads)
    worker, random = Worker("bookend", [program, str(threads), "cpu", "f32"], threads), np.random.default_rng(0)
    table, dense = torch.randn(2, ROWS, WIDTH)
    rows, channels = torch.randn(TOKENS, WIDTH), torch.randn(WIDTH, TOKENS)
    theirs: dict[str, Callable[[Any], Any]] = {
        "channel-first": lambda ids: channels.copy_(torch.index_select(table, 0, ids, out=rows).T),
        "token-first": lambda ids: torch.index_select(table, 0, ids, out=rows),
        "backward": lambda ids: dense.index_add_(0, ids, rows.copy_(channels.T)),
    }
    loops = {"channel-first": "gather", "backward": "scatter-add"}
    plain = [f"{form} {loop}" for loop in loops.values() for form in FORMS]
    times: dict[str, list[float]] = {}
    for name in [*theirs, *plain, *(f"torch {name}" for name in theirs)] * ROUNDS:
        ids = np.resize(random.integers(ROWS, size=TOKENS * (1 if repeated else CALLS)), TOKENS * CALLS).astype("u4")
        ids.tofile(file)
        time.sleep(REST_SECONDS)
        call = theirs[name.removeprefix("torch ")] if name.startswith("torch") else None
        times.setdefault(name, []).append(in_torch(call, ids) if call else worker.ask(name, file, str(TOKENS))[0])
    worker.process.communicate()
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    for name in theirs:
        ours = medians[name]
        others = [*(medians.get(f"{form} {loops.get(name)}") for form in FORMS), medians[f"torch {name}"]]
        cells = [f"{other:.0f} ({other / ours:.1f}x)" if other else "" for other in others]
        print("|", " | ".join([name, str(threads), "repeated" if repeated else "new", f"{ours:.0f}", *cells]), "|")


def deduplication(program: Path, device: str, name: str, streams: dict[str, Any], file: Path) -> None:
    worker, cells = Worker("bookend", [program, "2", device, name], 2), []
    for ids, tokens in ((ids, tokens) for ids in streams.values() for tokens in [256, 2048]):
        ids[: 7 * tokens].astype("u4").tofile(file)
        rounds = [
            [worker.ask(case, file, str(tokens))[0] for case in ["token-first", "deduplicated"]] for _ in range(5)
        ]
        cells.append(f"{statistics.median(plain / once for plain, once in rounds):.2f}")
    worker.process.communicate()
    print("|", " | ".join([worker.device, name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker", type=Path)
    parser.add_argument("streams", type=Path, nargs="*", help="token ids, as benches/tokenize_text.py prints them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "ids"
        print("| Call | Threads | Ids | bookend µs | Loop by index | By iterator | PyTorch |\n" + "|---" * 7 + "|")
        for threads, repeated in [(1, True), (1, False), (2, True), (2, False)]:
            layouts(args.worker, threads, repeated, file)
        streams = {path.stem: np.loadtxt(path, np.int64) % ROWS for path in args.streams}
        streams["uniform"] = np.random.default_rng(0).integers(ROWS, size=1 << 14)
        columns = ["Device", "Format", *(f"{name}, {tokens}" for name in streams for tokens in [256, 2048])]
        print("\n|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        for device, name in [*(("cpu", name) for name in ["bf16", "q8_0", "q4_k", "mlx4", "iq3_s"]), ("gpu", "bf16")]:
            deduplication(args.worker, device, name, streams, file)


if __name__ == "__main__":
    main()

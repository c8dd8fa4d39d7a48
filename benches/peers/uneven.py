"""Times a head on one fast core and one slow one, against ggml, and prints Markdown. Run `build` first. Linux, as root.

A real-time process takes two thirds of the second core, in slices far shorter than a task. Each worker's main thread
is held to the first core, and its others to the second. The ideal is the time on two whole cores, over the share of
them that is left.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import gguf
import numpy as np
from compare import Worker, start_workers, take_turns, write_table

BUSY_SECONDS = 100e-6
IDLE_SECONDS = 50e-6


def take_core(busy_share: "Synchronized[float]") -> None:
    os.sched_setaffinity(0, {1})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    start, start_of_own = time.perf_counter(), time.process_time()
    while True:
        until = time.perf_counter() + BUSY_SECONDS
        while time.perf_counter() < until:
            pass
        time.sleep(IDLE_SECONDS)
        busy_share.value = (time.process_time() - start_of_own) / (time.perf_counter() - start)


def pin(worker: Worker) -> None:
    for task in Path(f"/proc/{worker.process.pid}/task").iterdir():
        os.sched_setaffinity(int(task.name), {0 if int(task.name) == worker.process.pid else 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", default="q6_k")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "table.gguf", gguf.GGMLQuantizationType[args.format.upper()], 49152, 2048)
        np.random.default_rng(0).normal(size=(args.batch, 2048)).astype(np.float32).tofile(folder / "hidden")
        workers = start_workers(folder / "table.gguf", args.format, "cpu", 2, ["bookend", "ggml"])
        for worker in workers:
            worker.ask("use", folder / "hidden", folder / "logits")
            pin(worker)
        even, _ = take_turns(workers, args.rounds, with_ceilings=False)
        busy_share = multiprocessing.Value("d", 0.0)
        taker = multiprocessing.Process(target=take_core, args=(busy_share,), daemon=True)
        taker.start()
        uneven, _ = take_turns(workers, args.rounds, with_ceilings=False)
        slow_speed = 1 - busy_share.value
        taker.terminate()
    print(f"The slow core has {slow_speed:.0%} of its time.\n")
    print("| Side | Even ms | Uneven ms | Over the ideal | Over an even split |\n|---|---|---|---|---|")
    for worker, before, after in zip(workers, even, uneven, strict=True):
        ideal, even_split = before * 2 / (1 + slow_speed), before / slow_speed
        print(f"| {worker.peer} | {before:.2f} | {after:.2f} | {after / ideal:.2f} | {after / even_split:.2f} |")
        worker.process.communicate()


if __name__ == "__main__":
    main()

"""Times greedy screening against bookend's full scan and ggml's Q8_0 product, in turn, and prints Markdown.

Run `build` and benches/hidden_states.py first. The workers are compare.py's, with one more request: `greedy INPUT`
draws from a raw f32 state, and answers the milliseconds and the token.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
from compare import REST_SECONDS, Worker, start_workers
from ggml import BUILT, Floats, Ggml
from huggingface_hub import hf_hub_download
from safetensors import safe_open

KINDS = gguf.GGMLQuantizationType
# The states that screening gets to settle in, untimed.
SETTLING = 130


def write(path: Path, weights: Floats, kind: gguf.GGMLQuantizationType, bias: Floats | None = None) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("output.weight", Ggml().quantize(weights, kind), raw_dtype=kind)
    if bias is not None:
        writer.add_tensor("output.bias", bias)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def start(table: Path, args: argparse.Namespace, *mode: str) -> tuple[Worker, float]:
    """A bookend worker, and the seconds that it took to load."""
    begun = time.perf_counter()
    command: list[str | Path] = [BUILT / "bookend/release/bookend-worker", table, str(args.threads), args.device, *mode]
    return Worker("bookend", command, args.threads), time.perf_counter() - begun


def compare(name: str, weights: Floats, bias: Floats | None, states: Floats, args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as where:
        folder = Path(where)
        write(folder / "bf16.gguf", weights, KINDS.BF16, bias)
        write(folder / "q8_0.gguf", weights, KINDS.Q8_0)
        (full, plain_load), (screened, load) = (start(folder / "bf16.gguf", args, *mode) for mode in [[], ["screen"]])
        others = start_workers(folder / "q8_0.gguf", "q8_0", args.device, args.threads, ["ggml"])
        states[0].tofile(folder / "state")
        for worker in others:
            worker.ask("use", folder / "state", folder / "logits")
        for state in states[:SETTLING]:
            state.tofile(folder / "state")
            screened.ask("greedy", folder / "state")

        times: dict[Worker, list[float]] = {worker: [] for worker in [screened, full, *others]}
        for turn in np.array_split(states[SETTLING:], args.rounds):
            tokens: dict[Worker, list[float]] = {}
            for worker, samples in times.items():
                time.sleep(REST_SECONDS)
                answers = []
                for state in turn:
                    state.tofile(folder / "state")
                    answers.append(worker.ask("time") if worker in others else worker.ask("greedy", folder / "state"))
                # The mean, so that fallbacks and learning count.
                samples.append(statistics.mean(answer[0] for answer in answers))
                tokens[worker] = [answer[-1] for answer in answers]
            if tokens[screened] != tokens[full]:
                sys.exit(f"screening gave other tokens on {name}")
        for worker in times:
            worker.process.communicate()

    ours, scan, *theirs = map(statistics.mean, times.values())
    cells = [f"{ms:.2f} ({ms / ours:.2f}x)" for ms in [scan, min(theirs)]]
    print("|", " | ".join([name, f"{ours:.2f}", *cells, f"{load - plain_load:.2f}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("states", type=Path, help="the folder of benches/hidden_states.py")
    parser.add_argument("--device", default="cpu", help="cpu, or an adapter as for `bookend --device`")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=13)
    args = parser.parse_args()
    count = SETTLING + 10 * args.rounds
    print("| Table | Screened ms | Full scan ms | ggml Q8_0 ms | Sketch built in s |\n" + "|---" * 5 + "|")
    with safe_open(hf_hub_download("FacebookAI/xlm-roberta-base", "model.safetensors"), "np") as file:
        weights, bias = map(file.get_tensor, ["roberta.embeddings.word_embeddings.weight", "lm_head.bias"])
    real = np.load(args.states / "xlm-roberta-base.npy")[:count]
    compare("xlm-roberta-base, 250002 x 768", weights, bias, real, args)

    random = np.random.default_rng(0)
    weights = random.standard_normal((128256, 2048), np.float32) * np.float32(0.05)
    states = random.standard_normal((count, 2048), np.float32)
    compare("Gaussian, 128256 x 2048", weights, None, states, args)
    weights[:] = weights[0]
    compare("all rows alike, 128256 x 2048", weights, None, states, args)


if __name__ == "__main__":
    main()

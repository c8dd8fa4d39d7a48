"""Counts what real compilers make of bookend's shaders and ggml's. These are counts, not times."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from .compiling import WIDTH, Case, add_ggml, count_ours
from .gpus import GPUS
from .main_loop import Count

BASELINE = Path(__file__).with_name("baseline.json")
NOTICE = f"Counts, not times. Main-loop instructions for each weight at width {WIDTH}; on AMD, the vector ALU's."
# Tuning alone chooses this one, so it has no baseline.
NOT_DEFAULT = "matrices"
MOST_GROWTH = 1.1
# At batch 1, this leaves AMD's SIMDs enough waves to hide memory's latency.
MOST_AMD_REGISTERS = 48


def key(case: Case) -> str:
    return f"{case.role} {case.format} {case.batch}"


def best_of_ggml(case: Case) -> Count | None:
    return min(case.ggml.values(), key=lambda count: count.instructions, default=None)


def load_share(gpu: str, case: Case) -> float:
    """The time that its instructions take to issue, over the time that its bytes take to arrive."""
    return round(case.ours.slots / case.bytes_per_weight / GPUS[gpu].slots_per_byte, 2)


def bound(gpu: str, case: Case) -> str:
    return "memory" if load_share(gpu, case) <= 1 else "issue"


def columns(count: Count | None) -> str:
    if count is None:
        return ""
    loads = " ".join(f"{number}x{size}" for size, number in count.loads.items()) + f" /{count.turn_weights:g}"
    rates = f"{count.instructions:7.2f}{count.slots:8.2f}"
    return f"{rates}{count.registers:5} {count.occupancy:>12}{count.spills:7}  {loads:27}"


def print_table(gpu: str, cases: list[Case]) -> None:
    print(f"\n{gpu}: {GPUS[gpu].product}, {GPUS[gpu].slots_per_byte:.0f} slots in the time of a byte")
    heads = f"{'instr':>7}{'slots':>8}{'regs':>5} {'occupancy':>12}{'spills':>7}  {'loads x bytes /weights':27}"
    print(f"{'':22}{'bound':13}{heads}| ggml\n{'':35}{'':68}|{heads}")
    for case in cases:
        limit = f"{bound(gpu, case)} {load_share(gpu, case):.2f}"
        print(f"{key(case):22}{limit:13}{columns(case.ours)}|{columns(best_of_ggml(case))}".rstrip())


def as_json(counts: dict[str, list[Case]]) -> str:
    gpus = {
        gpu: {
            "product": GPUS[gpu].product,
            "slots_per_byte": GPUS[gpu].slots_per_byte,
            "cases": [
                asdict(case) | {"bound": bound(gpu, case), "issue_share": load_share(gpu, case)} for case in cases
            ],
        }
        for gpu, cases in counts.items()
    }
    return json.dumps({"notice": NOTICE, "gpus": gpus}, indent=1)


def faults(gpu: str, cases: list[Case], baseline: dict[str, float]) -> list[str]:
    found = []
    defaults = {key(case): case for case in cases if case.role != NOT_DEFAULT}
    for name in sorted(defaults.keys() ^ baseline.keys()):
        found.append(f"{name} is only in the {'baseline' if name in baseline else 'counts'}")
    found += [f"{key(case)} spills" for case in cases if case.ours.spills]
    for name, case in defaults.items():
        if name in baseline and case.ours.instructions >= MOST_GROWTH * baseline[name]:
            found.append(f"{name} has grown from {baseline[name]} to {case.ours.instructions} instructions")
        if gpu in ("strix", "renoir") and case.batch == 1 and case.ours.registers > MOST_AMD_REGISTERS:
            found.append(f"{name} takes {case.ours.registers} registers, over {MOST_AMD_REGISTERS}")
    return [f"{gpu}: {fault}" for fault in found]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/compilers", description=__doc__)
    parser.add_argument("tests", help=argparse.SUPPRESS)
    parser.add_argument("--gpu", action="append", choices=list(GPUS), help="only this one; may be repeated")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--json", action="store_true", help="print JSON")
    modes.add_argument("--check", action="store_true", help="fail if a default spills, or has grown by a tenth")
    modes.add_argument("--accept", action="store_true", help="make these counts the baseline of --check")
    parser.add_argument("--no-ggml", action="store_true", help="count bookend alone, as --check and --accept do")
    arguments = parser.parse_args()

    def count_on(gpu: str) -> list[Case]:
        cases = count_ours(gpu, arguments.tests)
        if not (arguments.no_ggml or arguments.check or arguments.accept):
            add_ggml(gpu, cases)
        return cases

    gpus = arguments.gpu or list(GPUS)
    with ThreadPoolExecutor(2) as pool:
        counts = dict(zip(gpus, pool.map(count_on, gpus), strict=True))
    baseline = json.loads(BASELINE.read_text())
    if arguments.check:
        if found := [fault for gpu, cases in counts.items() for fault in faults(gpu, cases, baseline[gpu])]:
            raise SystemExit("\n".join([*found, "If a new count is meant, run benches/compilers --accept."]))
        print(f"{sum(len(baseline[gpu]) for gpu in gpus)} default shaders are within their counts, and none spills")
    elif arguments.accept:
        for gpu, cases in counts.items():
            baseline[gpu] = {key(case): case.ours.instructions for case in cases if case.role != NOT_DEFAULT}
        BASELINE.write_text(json.dumps(baseline, indent=1) + "\n")
    elif arguments.json:
        print(as_json(counts))
    else:
        print(NOTICE)
        for gpu, cases in counts.items():
            print_table(gpu, cases)


main()

"""Compares the cost of `cutlass-gemm` with times measured on an RTX 2080 Ti.

TILESAT_DATA=... python benchmarks/cutlass_accuracy.py
"""

import json
import os
import statistics
from pathlib import Path
from typing import NamedTuple

import tilesat

TYPES = {"element_A": "f16", "layout_A": "row", "layout_B": "col", "element_C": "f32", "layout_C": "col"}
COMMON = {"instruction_shape": [16, 8, 8], "stages": 2, "alignment_A": 4, "alignment_B": 4, "alignment_C": 4}


class Timing(NamedTuple):
    problem: tuple
    legal: bool
    spills: bool
    modelled_ms: float
    measured_ms: float | None

    @property
    def error(self):
        return abs(self.modelled_ms / self.measured_ms - 1)


def grouped(items, key):
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def judged_timings(path):
    timings = []
    rows = map(json.loads, path.read_text().splitlines())
    for (m, n, k), runs in grouped(rows, lambda row: (row["m"], row["n"], row["k"])).items():
        space = tilesat.space("cutlass-gemm", chip="RTX2080Ti", m=m, n=n, k=k, **TYPES)
        own = ("threadblock_shape", "warp_shape", "split_k_slices")
        codes = [space.codes(COMMON | {name: run[name] for name in own}) for run in runs]
        columns = {name: [row[name] for row in codes] for name in codes[0]} | {"split_k_mode": ["serial"] * len(runs)}
        for run, verdict in zip(runs, space.verify_table(columns), strict=True):
            ms = verdict.cycles / space.instance.chip.freq_mhz / 1000
            timings.append(Timing((m, n, k), verdict.legal, "no-spill" in verdict.broken_conventions, ms, run["ms"]))
    return timings


def main():
    from scipy.stats import spearmanr

    timed = [t for t in judged_timings(Path(os.environ["TILESAT_DATA"], "cutlass", "measured.jsonl")) if t.legal]
    kept = [t for t in timed if not t.spills]
    for title, timings in (("all", timed), ("no spill", kept), ("spill", [t for t in timed if t.spills])):
        deciles = statistics.quantiles((t.error for t in timings), n=10)
        print(f"{title}: {len(timings)} timings, median error {deciles[4]:.1%}, 9 in 10 within {deciles[8]:.1%}")
    problems = grouped(kept, lambda t: t.problem).values()
    ranks = [spearmanr([t.modelled_ms for t in runs], [t.measured_ms for t in runs]).statistic for runs in problems]
    losses = [
        min(runs, key=lambda t: t.modelled_ms).measured_ms / min(t.measured_ms for t in runs) - 1 for runs in problems
    ]
    print(f"median rank correlation {statistics.median(ranks):.2f}")
    print(f"the model's choice is {statistics.mean(losses):.1%} slower than the best, and {max(losses):.1%} at worst")


if __name__ == "__main__":
    main()

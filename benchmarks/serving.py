"""Solves each problem for which the vendor's tiling is known, and checks the costs of MLA and of a resident B.

TILESAT_DATA=DATA python benchmarks/serving.py tests|library|grouped|decode|resident
"""

import sys
import time
from pathlib import Path
from statistics import median

from cost_data import evidence, rows_of, sizes
from cost_study import with_cache
from grouped import timed_problems

import tilesat

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.models.matmul.vendor_rows import read

MLA = {"heads_kv": 1, "seq_q": 1, "seq_kv": 131072, "head_dim": 576, "head_dim_v": 512, "page_size": 128}


def compare(cases):
    """Each case is a space and the vendor's tiling. A time includes building the model."""
    seconds, ratios, proved = [], [], 0
    start = time.process_time()
    for space, vendors_tiling in cases:
        result = space.solve(time_limit=600)
        seconds.append(time.process_time() - start)
        proved += result.status == "optimal"
        tiling = vendors_tiling()
        if tiling and (verdict := space.verify(tiling, repair=False)).legal:
            ratios.append(result.solutions[0].cost.cycles / verdict.cost.cycles)
        if seconds[-1] > 2:
            print(f"  {seconds[-1]:.1f} s: {space.instance.problem.model_dump(exclude_defaults=True)}")
        start = time.process_time()
    print(
        f"{proved} of {len(seconds)} proved optimal; median {median(seconds):.2f} s, most {max(seconds):.2f} s of CPU"
    )
    print(f"{len(ratios)} legal; our cost over the vendor's: median {median(ratios):.2f}, most {max(ratios):.6f}")


def host_tests():
    for row in rows_of("vendor-tests/tests.jsonl"):
        if "vector-only" not in row["gaps"]:
            space, tiling = read(row)
            yield space, tiling.copy


def library_answers():
    for row in rows_of("vendor-tests/library.jsonl"):
        chip = tilesat.chip(row["chip"], cube_cores=row["cores"])
        yield tilesat.space("matmul", chip=chip, **row["problem"]), row["tiling"].copy


def timed_groups():
    """The stock tiling is our copy of the vendor's pick, where we have one."""
    for chip, problem, _ in timed_problems():
        space = tilesat.space("grouped-matmul", chip=chip, **problem)
        yield space, lambda space=space: (stock := space.solve(baseline=True).baseline) and stock.solution.tiling


def decode():
    for name in ("Ascend910B3", "Ascend950PR_9589"):
        chip = tilesat.chip(name)
        one_read = MLA["seq_kv"] * MLA["head_dim"] * 2 / (chip.rates["ddr_read"] * chip.cube_cores)
        for heads in (16, 32, 64, 128):
            best = tilesat.space("flash-attention", chip=chip, heads_q=heads, **MLA).solve().solutions[0]
            times = {term: round(cycles / chip.freq_mhz) for term, cycles in best.cost.terms.items()}
            print(
                f"{name}, {heads} heads: {best.cost.time_us:.0f} us, {best.cost.cycles / one_read:.2f} times one read "
                f"of {one_read / chip.freq_mhz:.0f} us; {best.tiling['heads_per_task']} heads a task; {times}"
            )


def resident():
    """No price was fitted on these timings."""
    rows = [with_cache(row) for row in rows_of("matmul/measured.jsonl") if row["kernel"] == "b_resident"]
    rows, found = evidence(tilesat.operator("matmul"), [row for row in rows if row["time_us"]])
    ratios = found.costs.cycles(tilesat.space("matmul", m=1, n=1, k=1).model.constants) / found.cycles
    print(f"{len(rows)} timings of {len(set(map(sizes, rows)))} problems: median error {median(abs(ratios - 1)):.0%}")
    print(f"modelled over measured: {min(ratios):.2f} to {max(ratios):.2f}, median {median(ratios):.2f}")


if __name__ == "__main__":
    CASES = {"tests": host_tests, "library": library_answers, "grouped": timed_groups}
    if sys.argv[1] in CASES:
        compare(CASES[sys.argv[1]]())
    else:
        {"decode": decode, "resident": resident}[sys.argv[1]]()

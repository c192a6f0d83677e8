"""Refits the prices of the cube's pipeline on the published matmul timings, and cross-validates them.

Errors are the median and the 90th percentile. The tables at the end are those of models/ascend/prices.toml.
"""

import argparse
import time

import numpy as np
from cost_data import ROUND_MATMUL, rows_of
from cost_simulator import chosen_rows, simulator_errors
from cost_study import Study, with_cache

import tilesat
from tilesat.models.ascend.prices import family_of
from tilesat.models.matmul.cost import timed_regime
from tilesat.schemas.problems.matmul import MatmulProblem

MEASURED_APART = ("CUBE", "FEED", "MEMORY")
# The 950 has too few timings to fit more than the fixed time.
STARTS = {
    "A2": {name: value for name, value in ROUND_MATMUL.items() if name not in MEASURED_APART},
    "950": {"SETUP": 1000},
}
# The bank has 1,368 problems, but they are of a compiler's kernels, and the unit of their times is inferred.
WEIGHTS = {"tuner-bank": 0.25}


def published_rows():
    """The runs that the cost describes: all L1 depths are known, and the time includes no other work.

    Those with a resident input are not fitted on.
    """
    timed = rows_of("matmul/measured.jsonl") + rows_of("timings/matmul-tilings.jsonl")
    timed = [row for row in timed if row["time_us"] and "depthA1" in row["tiling"]]
    timed = [row for row in timed if not row.get("kernel", "").endswith("_resident")]
    stock = [row for row in rows_of("timings/matmul.jsonl") if row["op"] == "matmul" and "also" not in row]
    return [with_cache(row) for row in timed + stock]


def problem_of(row):
    stock = "sliding" if "950" in row["chip"] else "plain"
    kernel = row.get("kernel", row["problem"].get("kernel", stock)).replace("generated", "api")
    return MatmulProblem(**row["problem"] | {"kernel": kernel})


def roofline(row):
    """The larger of the cube's time and one pass over the data at the chip's listed rate."""
    p, chip = problem_of(row), tilesat.chip(row["chip"])
    cube = p.batch * p.m * p.n * p.k * (2 if p.dtype.bits == 32 else 1) / (256 * chip.cube_mkn[p.dtype].k)
    data = p.batch * ((p.m + p.n) * p.k * p.dtype.bits + p.m * p.n * p.out_dtype.bits) / 8
    return max(cube, data / chip.rate("ddr")) / chip.cube_cores


def groups(study, regimes):
    floats = study.is_stock & study.where(lambda row: row["problem"].get("dtype") != "int8")
    found = {
        "stock floats": floats,
        "  m <= 128": floats & study.where(lambda row: row["problem"]["m"] <= 128),
        "  m >= 1024": floats & study.where(lambda row: row["problem"]["m"] >= 1024),
    }
    for size in ("small", "decode", "medium", "large"):
        found[f"  {size}"] = floats & np.char.endswith(regimes, size)
    found["stock int8"] = study.is_stock & ~floats
    found["timed tilings"] = ~study.is_stock & (study.sources != "tuner-bank")
    for kernel in ("plain", "api", "k_serial", "k_parallel"):
        found[f"  {kernel}"] = found["timed tilings"] & (np.char.find(regimes, kernel) >= 0)
    found["tuner-bank"] = study.sources == "tuner-bank"
    return {name: chosen for name, chosen in found.items() if chosen.any()}


def report(family, rows):
    study = Study("matmul", rows, STARTS[family], family_of(tilesat.chip(rows[0]["chip"])).prices, WEIGHTS)
    regimes = [timed_regime(problem_of(row), tilesat.chip(row["chip"])) for row in study.rows]
    rooflines = np.array([roofline(row) for row in study.rows])

    print(f"\n{family}: each problem left out, in five folds")
    predicted = study.predict_left_out(study.folds)
    for name, chosen in groups(study, regimes).items():
        study.line(name, chosen, predicted, rooflines)
    print(f"\n{family}: each source left out; a stock row keeps the tiling that it was fitted with")
    unseen = study.predict_left_out(study.sources, solve=False)
    for source in np.unique(study.sources):
        study.line(source, study.sources == source, unseen, rooflines)
    study.print_tables(family, regimes, predicted)
    return study, predicted


def print_shallow_optima(study):
    optima = [row["tiling"] for row in study.rows if "stock" in row and row["problem"]["k"] >= 1024]
    shallow = sum(min(tiling["stepKa"], tiling["stepKb"]) == 1 for tiling in optima)
    print(f"\nfor k >= 1024, {shallow} of {len(optima)} optima have a K step of 1")


def print_simulator(study, predicted, command):
    chosen = chosen_rows(study.rows)
    errors = simulator_errors(command, [study.rows[index] for index in chosen])
    ours = np.median(study.errors(predicted, chosen))
    print(f"on {len(chosen)} stock rows, the simulator's error is {np.median(errors):.1%} and ours {ours:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulator", metavar="PATH", help="the msopmodeling command, to compare with")
    simulator = parser.parse_args().simulator
    start, rows = time.process_time(), published_rows()
    for family in STARTS:
        study, predicted = report(family, [row for row in rows if family_of(tilesat.chip(row["chip"])).name == family])
        if family == "A2":
            print_shallow_optima(study)
            if simulator:
                print_simulator(study, predicted, simulator)
    print(f"\n{time.process_time() - start:.0f} s of CPU")


if __name__ == "__main__":
    main()

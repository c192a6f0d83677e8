"""Where CP-SAT's own "optimal" and "infeasible" are false: aimed random models, by the bits of their largest value.

python benchmarks/cpsat_trust.py [MODELS]
"""

import collections
import random
import sys
from pathlib import Path

import tilesat
from tilesat.solver.engines.cpsat_model import Lowering
from tilesat.solver.engines.cpsat_solver import RunawayError, TooLargeError, cp_model, new_solver, run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from tests.solver.random_models import aimed_model

SETTINGS = {"presolve": {"presolve": True}, "ours": {}, "search only": {"search_only": True}}
SECONDS, BAND = 0.3, 8


def outcome(lowering, least, settings):
    solver = new_solver(SECONDS, **settings)
    try:
        status = run(solver, lowering.model)
    except (RunawayError, TooLargeError):
        return "open"
    if status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE):
        return "open"
    said = solver.value(lowering.objectives[0]) if status == cp_model.OPTIMAL else None
    return "right" if said == least else "wrong"


def main(models):
    bands = collections.defaultdict(collections.Counter)
    for seed in range(models):
        case = aimed_model(random.Random(seed))
        space = tilesat.space(case.build())
        program = space.program(space.model.objectives)
        if program.is_plainly_empty:
            continue
        try:
            lowering = Lowering(program)
        except TooLargeError:
            continue
        lowering.model.minimize(lowering.objectives[0])
        bits, least = int(lowering.magnitude).bit_length(), min((cost for cost, _ in case.ranked()), default=None)
        for name, settings in SETTINGS.items():
            found = outcome(lowering, least, settings)
            bands[bits // BAND * BAND][f"{name} {found}"] += 1
            if found == "wrong":
                print(f"seed {seed}: {name} is wrong at {bits} bits", flush=True)
    for bits, counts in sorted(bands.items()):
        print(f"{bits}-{bits + BAND - 1} bits:", dict(sorted(counts.items())))
    print("in all:", dict(sorted(sum(bands.values(), collections.Counter()).items())))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)

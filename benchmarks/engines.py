"""Solves the usual and the ten-times problem of every operator and kind with both engines, and compares them.

python benchmarks/engines.py [OPERATOR_OR_KIND...]

Times are CPU seconds. They include building the model, and leave imports out.
"""

import sys
import time
from unittest import mock

import problems

from tilesat.solver.engines import best, cpsat, neighbours  # noqa: F401 (imported now, so that no import is timed)

SIZES = ("usual", "ten-times")
PATIENCE = 900  # seconds of wall time


def solve(case, engine):
    start = time.process_time()
    with mock.patch.object(neighbours, "latest_answers", return_value=()):  # or one engine would help the next
        result = case.space().solve(time_limit=PATIENCE, engine=engine)
    assert result.status == "optimal", f"{engine} ends {result.status} on {case}"
    return result.solutions, time.process_time() - start


def compare(case):
    """The seconds of the default engine and of CP-SAT. Both must prove the same tiling."""
    ours, our_seconds = solve(case, "auto")
    handed_over = AssertionError(f"CP-SAT left the proof to branch and bound on {case}")
    with mock.patch.object(best, "_take_turns", side_effect=handed_over):
        theirs, their_seconds = solve(case, "cp-sat")
    assert ours == theirs, f"the engines differ on {case}: {ours} and {theirs}"
    return our_seconds, their_seconds


def main(names):
    problems.CASES[0].space().solve()
    print("| operator | usual: default | CP-SAT | ten times: default | CP-SAT |\n|---|---|---|---|---|")
    for name in dict.fromkeys(case.name for case in problems.cases(names)):
        cases = [case for case in problems.cases([name], SIZES) if case.name == name]
        cells = [f"{seconds:.2f}" for case in cases for seconds in compare(case)]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

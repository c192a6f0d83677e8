"""Groups the values of a long range into runs that no constraint tells apart, so that one value stands for each."""

import math
from typing import NamedTuple

import numpy as np

from tilesat.schemas.errors import InputError
from tilesat.solver.expr.bounds import Enclosure
from tilesat.solver.expr.evaluate import all_hold
from tilesat.solver.expr.ops import Node, inputs_of
from tilesat.solver.fields import MAX_LISTED
from tilesat.solver.program import Program

_MOST_CELLS = 2**20  # open runs times the points of the other variables
_LEAST_GAIN = 8


class Runs(NamedTuple):
    """Run i has the `lengths[i]` values `firsts[i]`, `firsts[i] + step` and so on. They ascend."""

    firsts: np.ndarray
    lengths: np.ndarray
    step: int


def listed_values(program: Program, name: str, longest: int) -> tuple[np.ndarray, Runs | None]:
    """A variable's values. If there are more than `longest` and they form runs: the first of each run, and the runs."""
    domain = program.domains[name]
    runs = _find_runs(program, program.graph.inputs[name]) if len(domain) > longest else None
    if len(domain) > MAX_LISTED and not runs:
        raise InputError(f"{name} has {len(domain)} values, and at most {MAX_LISTED} can be listed; narrow it")
    return runs.firsts if runs else domain.array, runs


def _find_runs(program: Program, variable: Node) -> Runs | None:
    """Halves the range until bounds decide each part, whatever the other variables are. None if that gains little."""
    domains = dict(zip(program.variables, program.domains.values(), strict=True))
    domain = domains.pop(variable)
    own = [node for node in program.constraints if node.inputs & variable.inputs]
    others = {node: values for node, values in domains.items() if node.inputs & inputs_of(own)}
    points = math.prod(map(len, others.values()))
    if not isinstance(domain.values, range) or points > _MOST_CELLS:
        return None
    axes = np.meshgrid(*(values.array.astype(float) for values in others.values()))
    grid = {node: (axis.ravel(),) * 2 for node, axis in zip(others, axes, strict=True)}
    enclose = Enclosure(own, [variable, *others])
    first, last = np.zeros(1, np.int64), np.array([len(domain) - 1])
    settled: list[np.ndarray] = []
    while len(first):
        if len(first) * points > _MOST_CELLS or _LEAST_GAIN * sum(map(len, settled)) > len(domain):
            return None
        interval = domain.at(first.astype(float))[:, None], domain.at(last.astype(float))[:, None]
        bounds, shape = enclose({**grid, variable: interval}), (len(first), points)
        must_hold = all_hold((least for least, _ in bounds), shape)
        may_hold = all_hold((most for _, most in bounds), shape)
        is_open = np.any(may_hold & ~must_hold, axis=1) & (first < last)
        settled.append(first[~is_open])
        first, last = first[is_open], last[is_open]
        middle = (first + last) // 2
        first, last = np.append(first, middle + 1), np.append(middle, last)
    starts = np.sort(np.concatenate(settled))
    return Runs(domain.at(starts), np.diff(starts, append=len(domain)), domain.values.step)


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start..start+length-1`, one after another."""
    joined = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    joined += np.arange(len(joined))
    return joined

"""Fits constants to measured cycles, and judges the fit on problems that it did not see."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from tilesat.solver import progress
from tilesat.solver.pricing import MAX_CONSTANT, Prices

FOLDS = 5
_NOISE = 0.05  # a log error past this counts in proportion and not squared, so that a few wild runs do not rule
_SPREAD = 1.0  # how far a constant is expected to move, as a logarithm; it holds those that the rows say nothing of
_STEP = 0.01  # of the differences that stand in for derivatives, wide enough to step over the cost's rounding
_ZERO_START = 100
_LEAST_GAIN, _LEAST_EXPLAINED = 0.05, 0.2
_LEAST_DROP = 0.002  # of the median error
_LEAST_PAIRS, _LEAST_SPREAD = 10, 0.15


@dataclass(frozen=True)
class Fit:
    """`before` and `after` are each row's predicted cycles; `after` by the fit that left the row's problem out."""

    constants: dict[str, int]
    before: np.ndarray
    after: np.ndarray


def cross_validate(prices: Prices, cycles: np.ndarray, problems: np.ndarray) -> Fit:
    """`problems` numbers each row's problem from 0."""
    folds, after = min(FOLDS, int(problems.max()) + 1), np.zeros(len(cycles))
    for fold in range(folds):
        progress.report("fitting", fold, folds + 1)
        left_out = problems % folds == fold
        after[left_out] = prices.cycles(fit(prices, cycles, ~left_out))[left_out]
    return Fit(fit(prices, cycles, np.ones(len(cycles), bool)), prices.cycles({}), after)


def fit(prices: Prices, cycles: np.ndarray, rows: np.ndarray) -> dict[str, int]:
    """The whole-number constants with the least robust log error on the marked rows."""
    given = np.array(list(prices.constants.values()), float)
    start, weights = np.log(np.where(given > 0, given, _ZERO_START)), np.where(given > 0, 1, 0.1) / _SPREAD

    def errors(moves: np.ndarray) -> np.ndarray:
        predicted = prices.cycles(dict(zip(prices.constants, np.exp(start + moves), strict=True)))
        error = np.log(predicted[rows] / cycles[rows]) / _NOISE
        return np.concatenate([error * np.sqrt(2 / (1 + np.hypot(1, error))), moves * weights])

    def slopes(moves: np.ndarray) -> np.ndarray:
        steps = _STEP * np.eye(len(moves))
        return np.column_stack([(errors(moves + step) - errors(moves - step)) / (2 * _STEP) for step in steps])

    bounds = (np.log(0.9) - start, np.log(MAX_CONSTANT + 1) - start)
    moves = least_squares(errors, np.zeros(len(start)), slopes, bounds, ftol=1e-6, max_nfev=60).x
    fitted = np.exp(start + moves).round().clip(1, MAX_CONSTANT)
    return {name: int(value) for name, value in zip(prices.constants, fitted, strict=True)}


def median_error(predicted: np.ndarray, cycles: np.ndarray) -> float:
    return float(np.median(np.abs(predicted / cycles - 1)))


def objection(result: Fit, cycles: np.ndarray, problems: np.ndarray) -> str | None:
    """Why the fit should not be used, if it should not."""
    measured, error = np.log(cycles), np.log(result.after / cycles)
    advice = "check that each time is on its own row"
    if _size(error) > (1 - _LEAST_EXPLAINED) * _size(measured - np.median(measured)):
        return f"the fitted cost predicts hardly better than one time for all rows would; {advice}"

    def within_problems(values: np.ndarray) -> float:
        return _size(values - (np.bincount(problems, values) / np.bincount(problems))[problems])

    spread, pairs = within_problems(measured), len(cycles) - int(problems.max()) - 1
    if pairs >= _LEAST_PAIRS and within_problems(error) > (1 - _LEAST_EXPLAINED) * spread > _LEAST_SPREAD:
        return f"the fitted cost does not tell the fast tilings of a problem from its slow ones; {advice}"
    before, after = median_error(result.before, cycles), median_error(result.after, cycles)
    if after > before - _LEAST_DROP or _size(error) > (1 - _LEAST_GAIN) * _size(np.log(result.before / cycles)):
        errors = f"the median error goes from {before:.1%} to {after:.1%}"
        return f"on problems left out, the fit predicts no clearly better than the present constants: {errors}"
    return None


def _size(values: np.ndarray) -> float:
    return float(np.abs(values).mean())

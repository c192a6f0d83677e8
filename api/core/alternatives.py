"""`Alternatives`: the space of a problem that leaves a choice open, as `kernel=any` does."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tilesat.core.limits import new_clock
from tilesat.core.operator import Instance
from tilesat.core.space import Space
from tilesat.schemas.errors import InputError
from tilesat.schemas.results import Alternative, Solution, SolveResult
from tilesat.schemas.terms import RuleKind, Status, Variant
from tilesat.solver.engines.best import Clock, Engine

_LEAST_SECONDS = 0.05


def space_of(instance: Instance, rules: str) -> Space:
    """The kind of space that this problem needs."""
    operator = instance.operator
    if operator.alternatives and operator.alternatives(instance.problem):
        return Alternatives(instance, rules)
    space: Space = (operator.space_type or Space)(instance, rules)
    return space


class Alternatives(Space):
    """Holds one space for each way to settle the choice. It can be narrowed, solved and tuned, but not listed."""

    @functools.cached_property
    def alternatives(self) -> list[tuple[Variant, Space]]:
        """Each way to settle the choice, and its space."""
        choices = self.operator.alternatives
        variants = choices(self.instance.problem) if choices else ()
        instances = []
        for variant in variants:
            with contextlib.suppress(InputError):  # the chip has no such kernel
                instances.append((variant, self.instance.varied(variant)))
        return [(variant, Space(instance, self.rules)._narrowed_like(self)) for variant, instance in instances]

    @property
    def plain_scope(self) -> None:
        """Each alternative has its own."""
        return None

    def settled(self) -> NoReturn:
        """Refuses each question that needs one model."""
        choices = [" ".join(f"{name}={value}" for name, value in variant.items()) for variant, _ in self.alternatives]
        raise InputError(f"only solve and tune compare alternatives; here give one of: {', '.join(choices)}")

    def emit(self, name: str, solutions: Sequence[Solution]) -> str:
        """The text of the alternative that the first solution belongs to."""
        for variant, space in self.alternatives:
            if solutions and solutions[0].variant == variant:
                return space.emit(name, solutions)
        return super().emit(name, solutions)

    def baseline_tiling(self, clock: Clock) -> tuple[str, Solution] | None:
        """The baseline of the first alternative that has one."""
        for variant, space in self.alternatives:
            if baseline := space.baseline_tiling(clock):
                name, solution = baseline
                return name, solution.model_copy(update={"variant": variant})
        return None

    def _solve(self, top: int, clock: Clock, engine: Engine) -> SolveResult:
        """Solves each alternative in an equal share of the time that is left. Those cut short share what remains."""
        results: dict[int, SolveResult] = {}
        for _ in range(2):
            waiting = [i for i in range(len(self.alternatives)) if i not in results or not _is_proved(results[i])]
            for done, i in enumerate(waiting):
                share = max(clock.left / (len(waiting) - done), _LEAST_SECONDS)
                if i not in results or share > max(results[i].seconds, _LEAST_SECONDS):
                    result = self._solve_one(i, results.values(), top, new_clock(share), engine)
                    results[i] = min(result, results.get(i, result), key=_rank)
        ranked = sorted(((self.alternatives[i][0], result) for i, result in results.items()), key=lambda p: _rank(p[1]))
        return _merged(ranked, top, clock.elapsed)

    def _solve_one(
        self, index: int, earlier: Iterable[SolveResult], top: int, clock: Clock, engine: Engine
    ) -> SolveResult:
        variant, space = self.alternatives[index]
        # A conflict is slow to find. It matters if nothing fits, or if it may show that the answer is not judged.
        may_be_uncovered = any(rule.kind == RuleKind.COVERAGE for rule in space.model.rules())
        has_tiling = any(result.solutions for result in earlier)
        explains = not has_tiling or (bool(self.narrowing) and may_be_uncovered)
        result = space._search(top, clock, engine, explains=explains)
        solutions = [solution.model_copy(update={"variant": variant}) for solution in result.solutions]
        return result.model_copy(update={"solutions": solutions})


def _is_proved(result: SolveResult) -> bool:
    return result.status in (Status.OPTIMAL, Status.INFEASIBLE)


def _rank(result: SolveResult) -> tuple[bool, int]:
    """The cheapest comes first, and those with no tiling come last."""
    if not result.solutions:
        return True, 0
    return False, _cycles(result.solutions[0])


def _cycles(solution: Solution) -> int:
    return solution.cost.cycles if solution.cost else 0


def _merged(ranked: Sequence[tuple[Variant, SolveResult]], top: int, seconds: float) -> SolveResult:
    """One result for all. Its notes and its trust are those of the alternative with the cheapest tiling."""
    results = [result for _, result in ranked]
    solutions = sorted((solution for result in results for solution in result.solutions), key=_cycles)[:top]
    status = Status.of(all(map(_is_proved, results)), bool(solutions))
    bounds = [result.lower_bound for result in results if result.lower_bound is not None]
    alternatives = [
        Alternative(
            variant=variant,
            status=result.status,
            lower_bound=result.lower_bound,
            solution=next(iter(result.solutions), None),
            cost_error=result.cost_error,
        )
        for variant, result in ranked
    ]
    changes: dict[str, object] = {
        "status": status,
        "lower_bound": min(bounds, default=None),
        "seconds": seconds,
        "solutions": solutions,
        "alternatives": alternatives,
    }
    if status is not Status.INFEASIBLE and not all(result.conflict for result in results):
        changes |= {"conflict": [], "reasons": []}  # one alternative's conflict does not explain the whole
    return results[0].model_copy(update=changes)

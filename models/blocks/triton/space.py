"""`KernelSpace`: the tilings of a Triton kernel. Only a compile of that very tiling makes one legal."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from tilesat.core.limits import check_range, new_clock
from tilesat.core.operator import Instance
from tilesat.core.scope import Scope
from tilesat.core.space import MAX_TOP, Space
from tilesat.models.ascend.units import is_950
from tilesat.models.blocks.triton import answers
from tilesat.models.blocks.triton.causes import why_nothing_fits
from tilesat.models.blocks.triton.emit import prune_text
from tilesat.models.blocks.triton.fitted import Fitted
from tilesat.models.blocks.triton.launch import MULTIBUFFER
from tilesat.models.blocks.triton.model import KernelModel
from tilesat.models.blocks.triton.tilings import Codes, Compiled, Tilings
from tilesat.models.blocks.triton.verifier import Verifier
from tilesat.schemas.errors import InputError, LimitError
from tilesat.schemas.kernel_results import MaximalResult
from tilesat.schemas.names import resolve_name
from tilesat.schemas.results import Solution, SolveResult, Verdict, Violation
from tilesat.schemas.terms import RuleKind, Status, Tiling
from tilesat.schemas.text import words
from tilesat.solver import DEFAULT_SECONDS
from tilesat.solver.engines.best import Clock, Engine
from tilesat.solver.fields import Domain
from tilesat.solver.model import Model

_BY_SIZE = 'Tilings are ranked by their size. To rank by cost, give the grid, as in grid="cdiv(n, BLOCK)" n=1000000.'
_ORDER = "That no larger tiling fits assumes order: where one is too large, so is any with larger blocks."
_ESTIMATED = "This uses formulas that were fitted to a few compiles. Verify a tiling before you use it."
_MOST_FINE_TILINGS = 64  # past it, listing every maximal tiling takes hundreds of compiles


class KernelSpace(Space):
    """`solve`, `maximal` and `verify` ask the compiler. Counting and listing use formulas fitted to its figures."""

    is_judged_by_model = False
    model: KernelModel

    def __init__(self, source: Instance, rules: str = "default") -> None:
        super().__init__(source, rules)
        others = [chip for chip in self.operator.further_chips if chip.name != source.chip.name]
        self.model.probe.others = [self.model.compilers.of(chip) for chip in others]

    @property
    def _verifier(self) -> Verifier:
        rules = [rule for rule in self.model.rules(self.rules) if rule.kind != RuleKind.COVERAGE]
        freq_mhz = getattr(self.instance.chip, "freq_mhz", None)  # of some GPUs, only the limits are known
        return Verifier(self.model, [*rules, *self.narrowing], self._fixed, freq_mhz)

    def subject(self) -> dict[str, Any]:
        subject = super().subject()
        subject["notes"] += [f"Assumed {assumption}." for assumption in self.model.probe.assumed]
        compiled = {"compiler": self.model.probe.compiler.version, "compiles": self.model.compilers.compiles}
        return subject | compiled | {"footprints": "compiled"}

    def _subject_since(self, compiles: int, notes: Sequence[str]) -> dict[str, Any]:
        """The subject of one answer, with its own notes first."""
        subject = self.subject()
        return subject | {"compiles": subject["compiles"] - compiles, "notes": [*notes, *subject["notes"]]}

    def listing_subject(self) -> dict[str, Any]:
        notes = [_ESTIMATED, *self.fitted().notes()]
        return self._subject_since(0, notes) | {"footprints": "estimated"}

    def codes(self, tiling: Mapping[str, Any]) -> Codes:
        """A tiling may also set the kernel's other constexprs and the compiler's options, as a config does."""
        if not isinstance(tiling, Mapping):
            return super().codes(tiling)
        extras = self._verifier.extra_codes(tiling)
        return super().codes({name: value for name, value in tiling.items() if name not in extras}) | extras

    def fix(self, /, **values: Any) -> Self:
        for name, code in super().codes(values).items():
            self._verifier.check_value(name, code)
        return super().fix(**values)

    def own_tilings(self) -> list[Tiling]:
        return self._verifier.configs()

    def merit(self, tiling: Mapping[str, Any]) -> int:
        return math.prod(tiling[name] for name in self.model.block_names)

    def verify_codes(self, given: Codes, *, time_limit: float = DEFAULT_SECONDS, repair: bool = True) -> Verdict:
        before = self.model.compilers.compiles
        found, notes = self._verifier.verdict(given, new_clock(time_limit), repair)
        return Verdict(**self._subject_since(before, notes), **found)

    def verify_each(self, tilings: Sequence[Codes], time_limit: float) -> Iterator[Verdict]:
        """Compiles several at a time, on all cores."""
        for found, notes in self._verifier.verdicts(tilings, time_limit):
            yield Verdict(**self._subject_since(0, notes), **found)

    def repair(self, tiling: Mapping[str, Any], *, time_limit: float = DEFAULT_SECONDS) -> Solution | None:
        return self._verifier.repaired(self.codes(tiling), new_clock(time_limit))

    def checker(self) -> Callable[[Mapping[str, Any]], bool]:
        """A function that says whether `verify` calls a tiling legal. A new tiling takes a compile."""
        return lambda tiling: self.verify(tiling, repair=False).legal is True

    def offsets(self, tiling: Mapping[str, Any], **_: Any) -> NoReturn:
        raise InputError("the compiler places a Triton kernel's buffers itself; verify shows them by source line")

    def _solve(self, top: int, clock: Clock, engine: Engine) -> SolveResult:
        before, verifier = self.model.compilers.compiles, self._verifier
        search = verifier.search(clock)
        found: list[Compiled] = []
        while len(found) < top and (best := search.best()):
            found.append(best)
        found = search.in_order(found)
        is_proved = search.is_proved(found[-1].tiling if len(found) == top else None)
        notes = self._notes_on(found[0], search, is_proved) if found else []
        reasons = [] if found else self._why_none(search, is_proved)
        status = Status.of(is_proved, bool(found))
        solutions = [verifier.solution(each) for each in found]
        return SolveResult(
            **self._subject_since(before, notes),
            status=status,
            lower_bound=solutions[0].cost.cycles if status is Status.OPTIMAL and solutions[0].cost else None,
            solutions=solutions,
            conflict=[reason.rule for reason in reasons] if status is Status.INFEASIBLE else [],
            reasons=reasons,
            seconds=clock.elapsed,
        )

    def _notes_on(self, best: Compiled, search: Tilings, is_proved: bool) -> list[str]:
        notes = []
        if best.tiling.get(MULTIBUFFER) == 0 and search.is_multibuffer_free:
            notes.append(self._double_buffering_note(best, search))
        notes += [f"Warning: {warning.message}." for warning in answers.warnings(best.outcome)]
        notes += answers.causes(self.model.probe, best.tiling, best.outcome)
        notes += _not_judged(search)
        if not self.model.grid and self.model.block_names:
            notes.append(_BY_SIZE)
        if is_proved and search.cuts():
            notes.append(_ORDER)
        return notes

    def _double_buffering_note(self, best: Compiled, search: Tilings) -> str:
        asked = search.evidence(best.tiling | {MULTIBUFFER: 1}).outcome(search.blocks_of(best.tiling))
        fault = "this tiling was found to fit only without double buffering, so a launch must pass multibuffer=False"
        if asked and asked.dropped_double_buffering:
            fault = answers.DROPPED
        kept = search.best_with_double_buffering()
        if kept is None:
            return f"Warning: {fault}. No tiling was found that keeps double buffering."
        first = "largest" if self.model.cost is None else "cheapest"
        return f"Warning: {fault}. The {first} found that keeps it is {words(self._verifier.shown(kept))}."

    def _why_none(self, search: Tilings, is_proved: bool) -> list[Violation]:
        """A kernel that compiles at no tiling is bad input."""
        if not search.tried:
            rules = self._verifier.rules if is_proved else []
            why = "no listed values of the fields meet all these rules"
            return [Violation(rule=r.name, kind=r.kind, message=why) for r in rules if r.condition is not True]
        outcomes = [each.outcome for each in search.tried]
        tried = [(search.blocks_of(tiling), outcome) for tiling, outcome in search.tried]
        message = why_nothing_fits(self.model.probe.signature, tried)
        if all(outcome.verdict == "error" for outcome in outcomes) and not all(o.is_too_large for o in outcomes):
            raise InputError(f"{self.operator.name} does not compile. {message}")
        if not is_proved:
            return [Violation(rule="compiled", kind=RuleKind.COVERAGE, message=message)]
        full = [outcome.memory for outcome in outcomes if outcome.memory]
        return [Violation(rule=full[-1] if full else "compiles", kind=RuleKind.HARDWARE, message=message)]

    def maximal(self, top: int = MAX_TOP, *, grow: Sequence[str] | None = None) -> MaximalResult:
        check_range("top", top, 1, MAX_TOP)
        before, verifier = self.model.compilers.compiles, self._verifier
        grown = verifier.grown(grow)
        search, notes = self._coarse_search()
        found, is_complete = search.maximal(grown)
        if not found and not is_complete:
            raise LimitError(f"not judged: {self._why_none(search, False)[0].message}")
        if search.is_multibuffer_free and any(map(is_950, self.model.probe.chips)):
            notes.append("These have double buffering. With --fix multibuffer=false, larger tilings may fit.")
        elif search.is_multibuffer_free and not all(each.tiling[MULTIBUFFER] for each in found):
            notes.append(
                "Warning: where multibuffer is false, the compiler silently drops double buffering to make the tiling "
                "fit. Add --fix multibuffer=true for the largest tilings that keep it."
            )
        notes += [*_not_judged(search), _ORDER if is_complete else "The search was cut short: larger tilings may fit."]
        solutions = [verifier.solution(each) for each in found[:top]]
        return MaximalResult(**self._subject_since(before, notes), grown=grown, count=len(found), solutions=solutions)

    def _coarse_search(self) -> tuple[Tilings, list[str]]:
        """A search in which the blocks with many default values keep only their powers of two."""
        blocks = self.model.probe.signature.blocks
        fine = {
            name: block.values
            for name, block in blocks.items()
            if block.has_default_values and name not in self._fixed and any(v.bit_count() > 1 for v in block.values)
        }
        clock = Clock(math.inf)
        if math.prod(map(len, fine.values())) <= _MOST_FINE_TILINGS:
            return self._verifier.search(clock), []
        coarse = {name: Domain([v for v in values if v.bit_count() == 1]) for name, values in fine.items()}
        note = f"Only powers of two were tried for {', '.join(fine)}. For more, list values, as in 16..256:16."
        return self._verifier.search(clock, coarse), [note]

    def fitted(self) -> Fitted:
        """A formula for each memory, from a search and a few more compiles."""
        return self._fitted

    @functools.cached_property
    def _fitted(self) -> Fitted:
        search = self._verifier.search(Clock(math.inf), measure=True)
        return Fitted(search, lambda: self._why_none(search, False))

    def _narrowed(self, rule: Any) -> Self:
        space = super()._narrowed(rule)
        space.__dict__.pop("_fitted", None)
        return space

    @functools.cached_property
    def scope(self) -> Scope:
        searched: Model = self.model_with_fixed()
        rules = [*self._verifier.rules, *self.fitted().rules()]
        return Scope(searched, searched, self._fixed, rules, self.narrowing, frozenset())

    def emit(self, name: str, solutions: Sequence[Solution]) -> str:
        emitters = self.operator.dialect.emitters(self.operator)
        form = resolve_name(f"output form of {self.operator.name}", name, emitters)
        return self.prune_source() if form == "prune" else emitters[form](self.instance, solutions)

    def prune_source(self) -> str:
        """The text of `--emit prune`, for this space as it is narrowed."""
        search, _ = self._coarse_search()
        search.maximal(self._verifier.grown(None))
        return prune_text(self.model, search, self._verifier.compiled_configs())


def _not_judged(search: Tilings) -> list[str]:
    missed = [each for each in search.tried if each.outcome.verdict == "not judged"]
    return [f"Not judged: at {words(each.tiling)}, {each.outcome.message}." for each in missed[:3]]

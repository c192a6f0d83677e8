"""The verdict on a given tiling of a Triton kernel: its completion, its compile, and its repair."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilesat.core.limits import new_clock
from tilesat.models.blocks.triton import answers
from tilesat.models.blocks.triton.arguments import read_argument
from tilesat.models.blocks.triton.launch import MULTIBUFFER, OPTIONS, OTHER_OPTIONS, STAGES, WARPS
from tilesat.models.blocks.triton.model import KEEPS_DOUBLE_BUFFERING, KernelModel
from tilesat.models.blocks.triton.outcomes import Outcome
from tilesat.models.blocks.triton.tilings import Codes, Compiled, Tilings
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_name
from tilesat.schemas.results import Solution
from tilesat.schemas.terms import RuleKind, Tiling, legality
from tilesat.schemas.text import words
from tilesat.solver import DEFAULT_SECONDS
from tilesat.solver.engines.best import Clock
from tilesat.solver.expr.expression import Expr, Value
from tilesat.solver.fields import Domain
from tilesat.solver.model import Rule
from tilesat.solver.queries.evaluation import Evaluation

Findings = tuple[dict[str, Any], list[str]]  # the fields of a `Verdict` beside its subject, and its notes

_AT_ONCE = 4  # tilings for each process, between two reports of progress
_PARTS = 1024  # in which a relative change is counted


class Verifier:
    """`rules` are those of the search, and `fixed` holds the fields that `fix` has set.

    A tiling's extras are what it sets beside the fields: other constexprs, and other options of the compiler.
    """

    def __init__(self, model: KernelModel, rules: Sequence[Rule], fixed: Codes, freq_mhz: int | None) -> None:
        self._model, self._probe, self._fixed, self._freq_mhz = model, model.probe, fixed, freq_mhz
        self.rules = rules

    def search(self, clock: Clock, domains: Mapping[str, Domain] | None = None, **options: Any) -> Tilings:
        """A new search, in which some fields may have other values than their own."""
        fixed = {name: Domain.of_one(code) for name, code in self._fixed.items()}
        searched = self._model.with_domains({**(domains or {}), **fixed})
        return Tilings(self._model, searched, self.rules, clock, **options)

    def grown(self, grow: Sequence[str] | None) -> list[str]:
        """The fields that `maximal` grows. More warps are not better, so by default they do not grow."""
        numbers = [name for name in self._model.variables if name != MULTIBUFFER]
        asked = [grow] if isinstance(grow, str) else grow
        if not asked:
            return [name for name in numbers if name != WARPS]
        return list(dict.fromkeys(resolve_name("field that can grow", name, numbers) for name in asked))

    def check_value(self, name: str, code: int) -> None:
        """Refuses a value that no launch can have."""
        if name == MULTIBUFFER and code not in (0, 1):
            raise InputError("multibuffer is true or false")
        if name != MULTIBUFFER and code < 1 and name in (*self._probe.signature.uses.sizes, STAGES, WARPS):
            raise InputError(f"{name} must be at least 1, not {code}")

    def extra_codes(self, tiling: Mapping[str, Any]) -> Codes:
        """The extras of a tiling, as whole numbers."""
        parameters = self._probe.signature.launch.kernel.parameters
        known = {*OPTIONS, *self._other_options(), *(name for name, each in parameters.items() if each.is_constexpr)}
        codes = {}
        for name in [name for name in tiling if name in known and name not in self._model.fields]:
            value = read_argument(tiling[name])
            if not isinstance(value, int) or abs(value) >= 2**63:
                raise InputError(f"a tiling holds whole numbers, true and false; give {name} with the problem instead")
            codes[name] = int(value)
        return codes

    def _other_options(self) -> dict[str, Any]:
        return {name: value for config in self._probe.configs for name, value in config.get(OTHER_OPTIONS, {}).items()}

    def configs(self) -> list[Tiling]:
        """The configs of the kernel's `@triton.autotune`, as tilings."""
        launch = self._probe.signature.launch
        configs = self._probe.compiler.configs(launch.kernel)
        if not configs:
            raise InputError(f"{launch.kernel.name} has no @triton.autotune configs; give a tiling with --tiling")
        tilings = []
        for config in configs:
            flat = {name: value for name, value in config.items() if name != OTHER_OPTIONS}
            flat |= config.get(OTHER_OPTIONS, {})
            stated = {name: value for name, value in flat.items() if value is not None}
            # A word or a fraction cannot stand in a tiling, and need not if the launch has it already.
            tilings.append({n: v for n, v in stated.items() if isinstance(v, int) or launch.constants.get(n) != v})
        return tilings

    def compiled_configs(self) -> list[Compiled]:
        """Those of the autotuner's configs that give every block, each with its outcome."""
        tilings = []
        with contextlib.suppress(InputError):  # the kernel has none that can be read
            whole = [each for each in self.configs() if self._is_whole(each)]
            tilings = [self._with_options({**each, **self.extra_codes(each)}) for each in whole]  # type: ignore[dict-item]
        return list(map(Compiled, tilings, self._compile(tilings, DEFAULT_SECONDS)))

    def _extras(self, codes: Codes) -> dict[str, Any]:
        """The extras as the compiler takes them, with true and false where the kernel or its configs have those."""
        others = self._other_options()
        usual = {**others, **self._probe.signature.launch.constants}
        extras = {
            name: bool(code) if isinstance(usual.get(name), bool) else code
            for name, code in codes.items()
            if name not in self._model.fields
        }
        if own := {name: extras.pop(name) for name in others if name in extras}:
            return {**extras, OTHER_OPTIONS: own}
        return extras

    def _fields(self, codes: Codes) -> Codes:
        return {name: codes[name] for name in self._model.fields if name in codes}

    def shown(self, codes: Codes) -> Tiling:
        """A tiling as results give it."""
        extras = self._extras(codes)
        extras |= extras.pop(OTHER_OPTIONS, {})
        return {name: self._model.fields[name].decode(code) for name, code in self._fields(codes).items()} | extras

    def solution(self, compiled: Compiled) -> Solution:
        """A confirmed tiling, with the compiler's figures."""
        cost = Evaluation(self._model, self._fields(compiled.tiling), self._freq_mhz).cost()
        return Solution(
            tiling=self.shown(compiled.tiling), cost=cost, usage=answers.usage(self._probe, compiled.outcome)
        )

    def _is_whole(self, codes: Mapping[str, Any]) -> bool:
        return all(name in codes for name in self._model.block_names)

    def _with_options(self, given: Codes) -> Codes:
        """Adds the fixed fields, and each option that is left out, as a launch would have it."""
        for name, code in given.items():
            self.check_value(name, code)
        usual = {name: code for name, code in self._model.assumed.items() if isinstance(code, int)}
        codes = {**usual, **self._fixed, **given}
        if codes.get(STAGES) == 1 and MULTIBUFFER in codes:
            codes[MULTIBUFFER] = 0
        return codes

    def _compile(self, tilings: Sequence[Codes], seconds: float) -> list[Outcome]:
        whole = [{**self._model.options, **self._fields(each), **self._extras(each)} for each in tilings]
        return self._probe.compile(whole, seconds=seconds)

    def verdicts(self, tilings: Sequence[Codes], time_limit: float) -> Iterator[Findings]:
        """The verdict on each tiling, with no repair."""
        size = _AT_ONCE * self._probe.compiler.workers
        for start in range(0, len(tilings), size):
            batch = tilings[start : start + size]
            whole = [codes for codes in map(self._with_options, batch) if self._is_whole(codes)]
            outcomes = iter(self._compile(whole, new_clock(time_limit).seconds))
            for given in batch:
                if self._is_whole(codes := self._with_options(given)):
                    yield self._findings(given, Compiled(codes, next(outcomes)))
                else:
                    yield self.verdict(given, new_clock(time_limit), wants_repair=False)

    def verdict(self, given: Codes, clock: Clock, wants_repair: bool) -> Findings:
        """The verdict on one tiling. Blocks that it leaves out are searched for."""
        compiled = self._completed(given, clock)
        found, notes = self._findings(given, compiled)
        if wants_repair and found["legal"] is False:
            found["repair"] = self._nearest(given, compiled, clock)
        elif wants_repair and compiled.outcome.dropped_double_buffering:
            found["recommended"] = kept = self._nearest(given, compiled, clock, keeps_double_buffering=True)
            if kept:
                notes.insert(0, f"The nearest tiling that keeps double buffering is {words(kept.tiling)}.")
        return found, notes

    def repaired(self, given: Codes, clock: Clock) -> Solution | None:
        """The nearest legal tiling, which is the tiling itself if that is legal."""
        return self._nearest(given, self._completed(given, clock), clock)

    def _completed(self, given: Codes, clock: Clock) -> Compiled:
        codes = self._with_options(given)
        if not self._is_whole(codes):
            domains = {name: Domain.of_one(code) for name, code in self._fields(codes).items()}
            if codes.get(MULTIBUFFER):  # a launch with it is legal even if the compiler drops it
                domains[MULTIBUFFER] = Domain([0, 1] if self._probe.retries else [1])
            verifier = Verifier(self._model, self._rules_without_fixes(), {}, self._freq_mhz)
            search = verifier.search(clock, domains, extras=self._extras(codes))
            best = search.best(looks_for_double_buffering=False)
            blocks = best.tiling if best else {name: values[0] for name, values in search.values.items()}
            codes = {**blocks, **codes}
            (outcome,) = self._compile([codes], max(clock.left, 0))
            if not outcome.fits and not search.is_proved(None):
                outcome = Outcome("not judged", message="no values of the other blocks were found that fit")
            return Compiled(codes, outcome)
        return Compiled(codes, self._compile([codes], clock.seconds)[0])

    def _rules_without_fixes(self) -> list[Rule]:
        """A tiling's own values go before those of `fix`."""
        return [rule for rule in self.rules if not rule.name.startswith("fix ")]

    def _findings(self, given: Codes, compiled: Compiled) -> Findings:
        codes, outcome = compiled
        kept = {MULTIBUFFER: 0} if outcome.dropped_double_buffering else {}
        evaluation = Evaluation(self._model, self._fields(codes))
        own = [rule for rule in self._model.rules() if rule.kind != RuleKind.COVERAGE]
        rules = {rule.name: rule for rule in (*own, *self.rules) if rule.name != KEEPS_DOUBLE_BUFFERING}
        broken = [evaluation.violation(rule) for rule in evaluation.broken(rules.values())]
        violations = answers.violations(self._probe, outcome) + [v for v in broken if v.kind != RuleKind.CONVENTION]
        uncovered = answers.uncovered(outcome)
        found = {
            "legal": legality([each.kind for each in (*violations, *uncovered)]),
            "tiling": self.shown(codes),
            "completed": [name for name in self._model.fields if name not in given],
            "violations": violations,
            "warnings": answers.warnings(outcome) + [each for each in broken if each.kind == RuleKind.CONVENTION],
            "uncovered": uncovered,
            "cost": Evaluation(self._model, self._fields(codes) | kept, self._freq_mhz).cost(),
            "usage": answers.usage(self._probe, outcome),
            "repair": None,
        }
        return found, answers.causes(self._probe, codes, outcome)

    def _nearest(
        self, given: Codes, start: Compiled, clock: Clock, keeps_double_buffering: bool = False
    ) -> Solution | None:
        """Changes the fewest of the given blocks, and then by the least. Options stay, but multibuffer may go."""
        codes, signature = self._fields(start.tiling), self._probe.signature
        domains = {name: Domain.of_one(code) for name, code in codes.items()}
        for name, block in signature.blocks.items():
            if name not in signature.unsure:
                domains[name] = Domain(sorted({*block.values, codes[name]}))
        if codes.get(MULTIBUFFER) and not keeps_double_buffering:
            domains[MULTIBUFFER] = Domain([0, 1])
        stated = {name: codes[name] for name in signature.blocks if name in given}
        changed: Value = sum(Expr.named(name) != code for name, code in stated.items())
        distance: Value = sum(abs(Expr.named(name) - code) * _PARTS // max(code, 1) for name, code in stated.items())
        objectives = [changed, distance, *self._model.preferences]
        search = self.search(clock, domains, objectives=objectives, extras=self._extras(start.tiling))
        if all(code in search.values[name] for name, code in codes.items()):
            search.record(codes, start.outcome)
        best = search.best(looks_for_double_buffering=False)
        return self.solution(Compiled(start.tiling | best.tiling, best.outcome)) if best else None

"""`SpaceBase`: the state of a space, and the readings of it on which its questions are built.

`Space` adds the public questions. The modules that answer them take a `SpaceBase`, so that imports run one way.
"""

import abc
import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from tilesat.core.limits import new_clock
from tilesat.core.scope import Scope
from tilesat.schemas.errors import InputError
from tilesat.schemas.names import resolve_keys, resolve_name
from tilesat.schemas.terms import Tiling, Variant
from tilesat.solver import DEFAULT_SECONDS, progress
from tilesat.solver.engines import deadline
from tilesat.solver.expr.expression import Value
from tilesat.solver.model import Model, Rule
from tilesat.solver.program import Program
from tilesat.solver.queries.evaluation import Evaluation
from tilesat.solver.queries.listing import Rows
from tilesat.solver.queries.widen import stretched

if TYPE_CHECKING:
    from tilesat.core.operator import Instance
    from tilesat.schemas.results import Verdict


class SpaceBase(abc.ABC):
    """A model, a rule set, and the rules that `fix` and `where` have added, which are the `narrowing`."""

    is_judged_by_model = True  # false where only an outside program, such as a compiler, can confirm a tiling

    def __init__(self, source: "Model | Instance", rules: str = "default") -> None:
        self._source = source
        self.model = source if isinstance(source, Model) else source.model
        self.rules = resolve_name("rule set", rules, self.model.rule_sets)
        self.narrowing: tuple[Rule, ...] = ()
        self._fixed: dict[str, int] = {}
        self._searched = source if isinstance(source, Model) else source.searched_model(self.rules)

    @functools.cached_property
    def instance(self) -> "Instance":
        """The operator, the problem and the chip. A bare model is counted and listed without them."""
        from tilesat.core.operator import Instance

        return Instance.of(self._source) if isinstance(self._source, Model) else self._source

    @abc.abstractmethod
    def verify_codes(
        self, given: dict[str, int], *, time_limit: float = DEFAULT_SECONDS, repair: bool = True
    ) -> "Verdict":
        """Verifies a tiling that `codes` has read."""

    def verify_each(self, tilings: Sequence[dict[str, int]], time_limit: float) -> Iterator["Verdict"]:
        """Verifies tilings that `codes` has read, and repairs none."""
        for codes in tilings:
            with progress.listening(None):
                verdict = self.verify_codes(codes, time_limit=time_limit, repair=False)
            yield verdict

    def own_tilings(self) -> list[Tiling]:
        """The tilings that the operator's own source lists, such as those of an autotuner."""
        raise InputError(f"{self.instance.operator.name} lists no tilings of its own; give one with --tiling")

    def merit(self, tiling: Mapping[str, Any]) -> int:
        """For a model with no cost: how good a tiling is, as a positive number. By default all are as good."""
        return 1

    def settled(self) -> Self:
        """This space, for a question that needs one model. `Alternatives` has several, and refuses."""
        return self

    def varied(self, variant: Variant) -> Self:
        """The same space for the problem with these values changed."""
        return type(self)(self.instance.varied(variant), self.rules)._narrowed_like(self)

    def _narrowed_like(self, other: "SpaceBase") -> Self:
        """Gives a new space the `fix` and `where` of another."""
        self.narrowing = other.narrowing
        self._fixed = other._fixed
        return self

    def _narrowed(self, rule: Rule) -> Self:
        space = copy.copy(self)
        for cached in ("scope", "_rows", "alternatives"):
            space.__dict__.pop(cached, None)
        space.narrowing = (*self.narrowing, rule)
        return space

    @property
    def plain_scope(self) -> Scope | None:
        """The scope, if one search of one model is all that `solve` does."""
        return self._own_scope() if self.is_judged_by_model and not self.narrowing else None

    def _own_scope(self) -> Scope:
        return Scope.of(self.settled()._searched, self.rules, self.narrowing, self._fixed)

    @functools.cached_property
    def scope(self) -> Scope:
        """The model and the rules that are listed. They are widened where `fix` or `where` would leave nothing."""
        seconds = deadline.allowed()
        scope = self._own_scope().for_listing(new_clock(seconds if seconds < math.inf else DEFAULT_SECONDS))
        deadline.check()  # a search that was cut short may have chosen another scope, which must not be kept
        return scope

    @functools.cached_property
    def _rows(self) -> Rows:
        return Rows(self.scope.model, self.program())

    def program(self, objectives: Sequence[Value] = ()) -> Program:
        """The space as the engines take it."""
        return self.scope.program(objectives)

    def model_with_fixed(self) -> Model:
        """The model, with each fixed value among its field's values."""
        return stretched(self.model, self._fixed)

    def verdict_rules(self) -> list[Rule]:
        """Every rule that a verdict reports on."""
        model = self.settled().model
        return [*model.rules(), model.computable(), *self.narrowing]

    def codes(self, tiling: Mapping[str, Any]) -> dict[str, int]:
        """Reads a tiling as users write it, and gives the integer that each field holds."""
        if not isinstance(tiling, Mapping):
            raise InputError(f"a tiling maps field names to values, but got {str(tiling)[:60]!r}")
        flat = self.instance.operator.dialect.read_tiling(self.instance, tiling)
        fields = self.model.fields
        named = resolve_keys("tiling field", flat, [*fields, *self.model.ignored])
        return {name: fields[name].encode(value) for name, value in named.items() if name in fields}

    def evaluate(self, codes: Mapping[str, int], model: Model | None = None) -> Evaluation:
        """Reads the model at one tiling."""
        chip = self.instance.chip
        return Evaluation(model or self.model, codes, getattr(chip, "freq_mhz", None))

    def subject(self) -> dict[str, Any]:
        """The keys that every result starts with: what was asked, and how far the model can be trusted."""
        instance = self.instance
        return {
            "op": instance.operator.name,
            "chip": instance.chip.name if instance.chip else None,
            "problem": instance.problem.model_dump(mode="json"),
            "rules": self.rules,
            "footprints": "estimated" if self.model.estimated else "exact",
            "calibrated": self.model.calibrated,
            "cost_error": self.model.error,
            "notes": list(self.model.notes),
        }

    def listing_subject(self) -> dict[str, Any]:
        """The same for a count or a listing, which may rest on less than a verdict does."""
        return self.subject()

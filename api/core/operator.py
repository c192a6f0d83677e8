"""`Operator`: how a problem and a chip become a model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tilesat.core.catalogue import ASCEND, Catalogue
from tilesat.schemas.base import Schema
from tilesat.schemas.dtypes import DataType
from tilesat.schemas.results import Solution
from tilesat.schemas.rows import Row
from tilesat.schemas.terms import Variant
from tilesat.solver.model import Model, Rule

if TYPE_CHECKING:
    from tilesat.solver.engines.best import Clock


Emitter = Callable[["Instance", Sequence[Solution]], str]


class Dialect:
    """A vendor's way of writing problems and tilings. This base class knows only tilesat's own names."""

    def read_problem(self, operator: "Operator", given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The problem's fields, from any form that users write."""
        return given

    def read_tiling(self, instance: "Instance", given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The model's flat fields, from any form that users write. Values may still be text."""
        return given

    def read_vendor_file(self, operator: "Operator", path: Path) -> list[Row] | None:
        """The entries of a file in the vendor's own format, or None for any other file."""
        return None

    def read_vendor_row(self, operator: "Operator", place: str, cells: Mapping[str, Any]) -> list[Row] | None:
        """What a row of the vendor's own table states, with any time, or None for a row of any other table."""
        return None

    def read_dump(self, operator: "Operator", source: Path | bytes, offset: int | None) -> list[Row] | None:
        """The tilings in a log or a dump of tiling data, from the word `offset` on. None for other content."""
        return None

    def columns(self, operator: "Operator") -> tuple[list[str], list[str]] | None:
        """The names that a table may give to the problem and to the tiling, if no example problem can show them."""
        return None

    def emitters(self, operator: "Operator") -> Mapping[str, Emitter]:
        """The texts that `--emit` can print solutions as, by name."""
        return {}


class Work(NamedTuple):
    """The least work of a problem: its multiply-adds in one type, and the bits of each input and output, once."""

    products: int
    dtype: DataType
    bits: int


class BaselineTiling(NamedTuple):
    """What users would run without tilesat. The solver completes the fields that it leaves out."""

    name: str
    tiling: Mapping[str, Any]


def data_types(problem: Schema) -> str:
    """The data types that a problem names. They are its regime, unless its operator says otherwise."""
    return " ".join(dict.fromkeys(value for _, value in problem if isinstance(value, DataType)))


@dataclass(frozen=True)
class Operator:
    """An operator. The docstring of `build` opens its page in the manual, and the first line is its summary.

    Parameters
    ----------
    example
        A problem, which `describe` shows the model for.
    variants
        Changes to the example that bring further rules, for the manual's page. One may name a `chip`.
    dialect
        How the vendor's tools write its problems and tilings. It gives the forms of `--emit`.
    work
        Maps a problem to its `Work`, which gives reports a roofline.
    searched_problem
        For a rule set that misreads problems on purpose: maps a problem and the set's name to what it searches.
    remedies
        When nothing fits: the changes that would help, which `solve` adds to its notes.
    chip_defaults
        Maps a problem and a chip to the defaults that differ on that chip. They fill the fields that were left out.
    alternatives
        For a problem that leaves a choice open: the changes that settle it, each with a model of its own. `solve` and
        `tune` try all that the chip does not refuse. For the open problem, `build` gives the model of the first.
    unstated
        For a problem that left such a choice to its default: the other ways to settle it. `verify` names those that
        make an illegal tiling legal.
    baseline
        Maps a problem and a chip to the tiling that users would run without tilesat,
        which `solve` shows beside its own and `tune` times.
    regime
        Names the kind of a problem. Timings vouch for a calibrated cost only within their own regime and chip.
    default_chip
        It is empty for an operator that reads no chip.
    catalogue
        The chips that it runs on. None admits any chip.
    space_type
        For an operator whose tilings only an outside program, such as a compiler, can confirm: a subclass of `Space`
        that asks it.
    further_chips
        The chips on which its tilings must be legal too. `also_on` sets them.
    """

    name: str
    build: Callable[[Any, Any], Model]
    problem: type[Schema]
    example: Mapping[str, Any]
    default_chip: str = "Ascend910B3"
    catalogue: Catalogue[Any] | None = ASCEND
    variants: Sequence[Mapping[str, Any]] = ()
    dialect: Dialect = Dialect()  # noqa: RUF009 (it has no state)
    work: Callable[[Any], Work] | None = None
    searched_problem: Callable[[Any, str], Schema] | None = None
    remedies: Callable[["DeadEnd"], list[str]] | None = None
    alternatives: Callable[[Any], Sequence[Variant]] | None = None
    baseline: Callable[[Any, Any], BaselineTiling | None] | None = None
    regime: Callable[[Any], str] = data_types
    unstated: Callable[[Any], Sequence[Variant]] | None = None
    space_type: Callable[["Instance", str], Any] | None = None
    further_chips: Sequence[Any] = ()
    chip_defaults: Callable[[Any, Any], Variant] | None = None

    def completed(self, problem: Schema, chip: Any) -> Schema:
        """The problem with the chip's defaults. They still count as left out."""
        stated = problem.model_fields_set
        defaults = self.chip_defaults(problem, chip) if self.chip_defaults else {}
        unstated = {name: value for name, value in defaults.items() if name not in stated}
        return type(problem).model_construct(stated, **dict(problem) | unstated) if unstated else problem

    @property
    def doc(self) -> str:
        """The text that opens the operator's page."""
        return inspect.getdoc(self.build) or self.name

    @property
    def summary(self) -> str:
        """The first line of `doc`."""
        return self.doc.splitlines()[0]


@dataclass(frozen=True)
class Instance:
    """One problem of an operator on one chip, and its model."""

    operator: Operator
    problem: Any
    chip: Any
    model: Model
    asked_rules: Sequence[Rule] = ()  # for an emitter: the rules of the search whose solutions it prints

    @classmethod
    def of(cls, model: Model) -> "Instance":
        """A user's own model, as an operator with no problem and no chip."""
        return cls(Operator(model.name, lambda problem, chip: model, Schema, {}), Schema(), None, model)

    def varied(self, variant: Variant) -> "Instance":
        """The problem with these values changed, and its model."""
        op = self.operator
        problem = op.problem.parse(self.problem.model_dump() | variant, f"problem of {op.name}")
        return Instance(op, problem, self.chip, op.build(problem, self.chip))

    def searched_model(self, rule_set: str) -> Model:
        """The model that a rule set lists and solves."""
        misread = self.operator.searched_problem
        problem = misread(self.problem, rule_set) if misread else self.problem
        return self.model if problem == self.problem else self.operator.build(problem, self.chip)


class DeadEnd(NamedTuple):
    """A search that found nothing: the rules that it had, those of them that conflict, and the time left."""

    instance: Instance
    rule_set: str
    rules: Sequence[Rule]
    conflict: Sequence[Rule]
    clock: "Clock"

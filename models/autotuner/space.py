"""An autotuner's search space, given in Kernel Tuner's form."""

import gc
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tilesat.core.space import Space
from tilesat.models.autotuner.restrictions import NO_FUNCTIONS, parse_restriction
from tilesat.schemas.errors import InputError
from tilesat.schemas.terms import FieldValue, RuleKind
from tilesat.solver.expr.expression import Expr
from tilesat.solver.fields import MAX_LISTED
from tilesat.solver.model import HARDWARE, Model, Rule

BLOCK_SIZE_NAMES = ("block_size_x", "block_size_y", "block_size_z")
MAX_LIST_BYTES = 2**30
_BYTES_PER_TUPLE, _BYTES_PER_VALUE = 56, 8

Restrictions = str | Iterable[str] | None


def read_tune_params(
    tune_params: Mapping[str, Iterable[Any]],
    restrictions: Restrictions,
    max_threads: int | None,
    block_size_names: Sequence[str] | None,
) -> Model:
    """The model of a search space: a field for each parameter, and a rule for each restriction."""
    if not isinstance(tune_params, Mapping) or not tune_params:
        raise InputError(f"tune_params must map each parameter's name to its values, but got {tune_params!r:.60}")
    model = Model("tuning-space")
    for name, values in tune_params.items():
        try:
            model.choose(name, _values(values), as_given=True)
        except InputError as error:
            raise InputError(f"tune_params[{name!r}]: {error}") from None
    bounded: set[str] = set()
    for number, text in enumerate(_texts(restrictions)):
        restriction = parse_restriction(text, model.variables, f"restrictions[{number}]")
        model.require(f"restriction-{number}", restriction.condition, why=text, quoted=True)
        bounded |= restriction.bounded
    for name in sorted(bounded):
        code, listed = Expr.named(name), model.variables[name].domain.values
        why = "an exponent, a shift or a bit operation is read only within the range of the listed values"
        model.covers(f"range-{name}", (code >= listed[0]) & (code <= listed[-1]), why, gate=True)
    if limit := _thread_limit(model, max_threads, block_size_names):
        condition = parse_restriction(limit, model.variables, "max_threads").condition
        model.require("max-threads", condition, HARDWARE, why=limit, quoted=True)
    return model


def _values(values: Any) -> Sequence[FieldValue]:
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise InputError(f"the values must be a list, as in [{values!r:.60}]")
    plain: Sequence[FieldValue]
    if isinstance(values, range):
        plain = values[: MAX_LISTED + 1]
    else:
        plain = [_plain(value) for value in itertools.islice(values, MAX_LISTED + 1)]
    if not 0 < len(plain) <= MAX_LISTED:
        raise InputError(f"a parameter must have at least one value, and at most {MAX_LISTED}")
    return plain


def _plain(value: Any) -> FieldValue:
    plain: FieldValue = value.item() if isinstance(value, np.generic) else value
    if type(plain) not in (int, bool, float, str):
        raise InputError(f"a value must be an integer, a float, a boolean or a string, not {value!r:.60}")
    return plain


def _texts(restrictions: Any) -> list[str]:
    if restrictions is None:
        return []
    texts = list(restrictions) if np.iterable(restrictions) and not isinstance(restrictions, str) else [restrictions]
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            cause = NO_FUNCTIONS if callable(text) else f"a restriction must be a string, not {text!r:.60}"
            raise InputError(f"restrictions[{number}]: {cause}")
    return texts


def _thread_limit(model: Model, max_threads: Any, names: Any) -> str | None:
    """The restriction that Kernel Tuner adds itself. Like it, this passes over names that are not parameters."""
    names = BLOCK_SIZE_NAMES if names is None else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"block_size_names must be a list of names, not {names!r:.60}")
    if max_threads is None:
        return None
    if not isinstance(max_threads, int | np.integer) or max_threads < 1:
        raise InputError(f"max_threads must be a positive whole number or None, not {max_threads!r:.60}")
    sizes = [name for name in names if name in model.variables]
    return f"{' * '.join(sizes)} <= {max_threads}" if sizes else None


class TuningSpace(Space):
    """A `Space` of configurations, listed in the order of `itertools.product` over the values as given."""

    def where(self, condition: str | Expr) -> Self:
        """The configurations that meet one more restriction."""
        if not isinstance(condition, str):
            raise InputError(f"where: a restriction must be a string, not {condition!r:.60}")
        holds = parse_restriction(condition, self.model.variables, "where").condition
        return self._narrowed(Rule(f"where {condition}", holds, RuleKind.CONVENTION, condition, quoted=True))

    def tuples(self) -> list[tuple[FieldValue, ...]]:
        """Every configuration as a tuple in the order of `fields`, like Kernel Tuner's `Searchspace.list`."""
        count = self._rows.diagram.count() if self._rows.diagram.is_whole else self.count()
        if count * (_BYTES_PER_TUPLE + _BYTES_PER_VALUE * len(self.fields)) > MAX_LIST_BYTES:
            raise InputError(
                f"a list of {count:,} configurations would pass the limit of 1 GiB: use batches, sample or an index"
            )
        was_collecting = gc.isenabled()
        gc.disable()  # or the collector would run after every 700 tuples, none of which is garbage
        try:
            return self._rows.tuples()
        finally:
            if was_collecting:
                gc.enable()


def tuning_space(
    tune_params: Mapping[str, Iterable[Any]],
    restrictions: Restrictions = None,
    max_threads: int | None = 1024,
    block_size_names: Sequence[str] | None = None,
) -> TuningSpace:
    """The configurations of a kernel. The arguments are those of Kernel Tuner's `Searchspace`.

    Parameters
    ----------
    tune_params
        Each parameter's values: integers, floats, booleans or strings.
    restrictions
        Python expressions, as strings, that must all be true. They are read, never run, and `/` is exact.
    max_threads
        The most that the block sizes may multiply to, or None for no limit.
    block_size_names
        The parameters that are block sizes: by default `block_size_x`, `block_size_y` and `block_size_z`.
    """
    return TuningSpace(read_tune_params(tune_params, restrictions, max_threads, block_size_names))

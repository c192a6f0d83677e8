"""The selected keys as a `Model`: a variable for each parameter, and one rule that is the union of the groups.

A key may pass 2^63, which no engine's integers hold, so the model knows only the fields and keys are packed outside.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

from tilesat.models.keys.parameters import Parameter
from tilesat.models.keys.selection import Selection
from tilesat.models.keys.values import Values
from tilesat.models.keys.vocabulary import ENUMERATORS, MACROS
from tilesat.schemas.errors import InputError
from tilesat.schemas.keys import shorten
from tilesat.solver.boxes import Intervals
from tilesat.solver.domain import MAX_VALUE
from tilesat.solver.expr import Value, all_of, any_of, one_of
from tilesat.solver.model import KERNEL, Model

MAX_RUNS = 20_000
MAX_REORDERED_RUNS = 500
_LISTED = 4096  # a longer run is compared with its bounds


def _is_among(value: Value, allowed: Intervals) -> Value:
    listed = [member for start, stop in allowed.spans() if stop - start <= 2 for member in range(start, stop)]
    ranges = [all_of([value >= start, value < stop]) for start, stop in allowed.spans() if stop - start > 2]
    return any_of([one_of(value, listed), *ranges])


def _value_at(position: Value, values: Values) -> Value:
    """The position itself, plus a jump at the start of each run."""
    firsts = accumulate(stop - start for start, stop in values.runs)
    jumps = [
        (start - stop, first) for ((_, stop), (start, _)), first in zip(pairwise(values.runs), firsts, strict=False)
    ]
    return position + values.runs[0][0] + sum(jump * (position >= first) for jump, first in jumps if jump)


def add_parameter(model: Model, parameter: Parameter) -> None:
    """Adds a field over the declared values. Its variable ascends as the field's code does."""
    name, values, doc = parameter.name, parameter.values, f"{parameter.kind}, {parameter.width} bits"
    least, end = values.set.edges[0], values.set.edges[-1]
    if end > MAX_VALUE:
        raise InputError(f"{shorten(name)} has values of 2^50 or more, which conditions and proofs cannot take")
    if parameter.codes_ascend and end - least == values.set.size:
        model.choose(name, range(least, end), doc)
    elif parameter.codes_ascend and values.set.size <= max(_LISTED, len(values.runs)):
        model.choose(name, list(values.set), doc)
    elif len(values.runs) <= MAX_REORDERED_RUNS:
        position = model.choose(f"{name}__position", range(values.set.size), hidden=True)
        model.derive(name, _value_at(position, values), doc, free=True)
    else:
        raise InputError(
            f"{shorten(name)} lists over {MAX_REORDERED_RUNS} values or ranges; sort them to use conditions"
        )


def add_value_names(model: Model, parameters: Sequence[Parameter], reserved: Sequence[str] = ()) -> None:
    """Lets conditions say `C_DT_BF16` or the header's own macros."""
    own = {name: value for parameter in parameters for value, name in parameter.names.items()}
    taken = {*reserved, *(parameter.name for parameter in parameters)}
    # The header's own win over the vendor's, and come first in the message about an unknown name.
    for name, value in (own | ENUMERATORS | MACROS | own).items():
        if name.isidentifier() and name not in taken:
            model.define(name, value)


def is_selected(model: Model, selection: Selection) -> Value:
    """Whether some group holds the values that the model gives the parameters."""
    boxes, names = selection.boxes.boxes, model.names
    if sum(len(side.edges) // 2 for box in boxes for side in box) > MAX_RUNS:
        raise InputError(f"the groups list over {MAX_RUNS:,} values or ranges, which conditions and proofs cannot take")

    @cache
    def holds(name: str, side: Intervals) -> Value:
        return _is_among(names[name], side)

    fields = [parameter.name for parameter in selection.parameters]
    return any_of(all_of(map(holds, fields, box)) for box in boxes)


def key_model(selection: Selection) -> Model:
    """The highest field is chosen first, so rows are listed in the order of their keys."""
    selection.count()  # refuses groups so tangled that the diagram would run out of memory
    model = Model("keys")
    for parameter in reversed(selection.parameters):
        add_parameter(model, parameter)
    model.show_fields([parameter.name for parameter in selection.parameters])
    add_value_names(model, selection.parameters)
    model.require("selected", is_selected(model, selection), KERNEL, why="some group selects the key")
    return model

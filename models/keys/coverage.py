"""Proves that every key that the host can produce has a kernel, or finds one that has none."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tilesat.models.keys.model import add_parameter, add_value_names, is_selected
from tilesat.models.keys.selection import Selection
from tilesat.schemas.errors import InputError, LimitError, unknown_name
from tilesat.solver.boxes import Point
from tilesat.solver.judge import Judge
from tilesat.solver.model import Model
from tilesat.solver.optimize import Clock, optimize
from tilesat.solver.parse import parse
from tilesat.solver.question import Question


class Reached(NamedTuple):
    """The parameters' values, which need not be declared, and inputs for which the host produces them."""

    point: Point
    inputs: dict[str, int]


class Host:
    """What the host can produce.

    Parameters
    ----------
    conditions
        What always holds of the parameters and inputs.
    inputs
        The values of whatever else the host decides by, such as a tensor's sizes.
    computed
        Formulas for some parameters. One may use the parameters that have none, and those computed before it.
        A parameter with no formula may take any declared value.
    """

    def __init__(
        self,
        selection: Selection,
        conditions: Sequence[str],
        inputs: Mapping[str, Iterable[int]],
        computed: Mapping[str, str],
    ) -> None:
        self._inputs, self._computed = list(inputs), list(computed)
        self._names = [parameter.name for parameter in selection.parameters]
        self._model = model = Model("host")
        for name, values in inputs.items():
            if name in self._names:
                raise InputError(f"the input {name} has a parameter's name; rename it")
            model.choose(name, values)
            if model.variables[name].labels[:1] not in ((), (False,)) or not model.variables[name].domain:
                raise InputError(f"the input {name} needs one or more whole numbers")
        for parameter in selection.parameters:
            if parameter.name not in computed:
                add_parameter(model, parameter)
        add_value_names(model, selection.parameters, reserved=self._inputs)
        for name, formula in computed.items():
            if name not in self._names:
                raise unknown_name("parameter", name, self._names)
            # A derived field would rule out the inputs on which it divides by zero, and so hide them from the proof.
            model.define(name, parse(str(formula), model.names, name))
        for number, condition in enumerate(conditions, 1):
            model.require(f"condition-{number}", parse(condition, model.names, "where"))
        self._selected = is_selected(model, selection)

    def reach(self, clock: Clock, *, without_kernel: bool) -> Reached | None:
        """Something that the host produces, for the least inputs, or None with CP-SAT's proof that there is nothing."""
        question = Question(self._model, self._model.rules(), failing=[self._selected] if without_kernel else [])
        best = optimize(question, clock, engine="cp-sat")
        if not best.points and not best.proved:
            raise LimitError(f"there is neither a proof nor a key without a kernel after {clock.seconds:g} s")
        if not best.points:
            return None
        codes = question.codes(best.points[0])
        judge, names = Judge(self._model, codes, None), self._model.names
        values = {name: value for name in self._names if (value := judge.value(names[name])) is not None}
        inputs = {name: codes[name] for name in self._inputs}
        if undefined := [name for name in self._computed if name not in values]:
            free = inputs | {name: value for name, value in values.items() if name not in self._computed}
            case = ", ".join(f"{name} = {value}" for name, value in free.items())
            raise InputError(f"the formula for {undefined[0]} divides by zero for {case}; guard it, or rule that out")
        return Reached(tuple(values.values()), inputs)

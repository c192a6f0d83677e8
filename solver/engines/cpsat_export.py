"""Hands a program to users as a CP-SAT model, to which they can add constraints of their own."""

import math
from collections.abc import Mapping
from typing import Any

from tilesat.schemas.names import resolve_name
from tilesat.schemas.terms import Tiling
from tilesat.solver.engines.cpsat_model import Lowering
from tilesat.solver.engines.cpsat_solver import MAX_PROVED_VALUE, TooLargeError, cp_model, new_solver
from tilesat.solver.fields import Field
from tilesat.solver.model import Model
from tilesat.solver.program import Program


class CpSatModel(cp_model.CpModel):
    """An OR-Tools `CpModel` whose solutions are the tilings of a space, and whose objective is their cost.

    Attributes
    ----------
    fields
        The variable of each field, derived ones too, by name. A field over words holds the word's `code`.
    objectives
        The cost, and then what decides among equal costs. Only the first is set as the objective.
    can_prove
        Whether every value stays within 2^53, so that "optimal" and "infeasible" from `safe_solver` can be trusted.
    """

    fields: dict[str, cp_model.IntVar]
    objectives: list[Any]
    can_prove: bool
    _described: Mapping[str, Field]
    _search_only = False

    def code(self, field: str, value: Any) -> int:
        """The integer that stands for a field's value, such as a word, in constraints."""
        return self._described[resolve_name("tiling field", field, self._described)].encode(value)

    def tiling(self, solver: cp_model.CpSolver | cp_model.CpSolverSolutionCallback) -> Tiling:
        """The tiling that a solver has found, or that a callback is given, with words and booleans decoded."""
        return {name: self._described[name].decode(solver.value(variable)) for name, variable in self.fields.items()}

    def safe_solver(self, time_limit: float = math.inf) -> cp_model.CpSolver:
        """A solver in the settings of tilesat's own proofs. With the default ones, large products get false proofs."""
        solver = new_solver(time_limit, search_only=self._search_only)
        solver.parameters.catch_sigint_signal = True  # the caller's own thread solves, and only this can stop it
        return solver


def export(model: Model, program: Program) -> CpSatModel:
    """The program of a model, with a named variable for each field. Refused if a value can pass 62 bits."""
    exported = CpSatModel()
    exported._described = model.fields
    if program.is_plainly_empty:  # a domain may be empty, which CP-SAT takes for a malformed model
        exported.fields = {name: exported.new_int_var(0, 0, name) for name in model.fields}
        exported.objectives = [0 for _ in program.objectives]
        exported.can_prove = True
        exported.add_bool_or([])
        return exported
    lowering = Lowering(program, exported)
    exported.fields = {}
    for name in model.fields:
        # Two fields may be one node, or a constant, so each gets a variable of its own.
        node = program.node(name)
        value = lowering.lower(node)
        exported.fields[name] = exported.new_int_var(int(node.low), int(node.high), name)
        exported.add(exported.fields[name] == value)
    exported.objectives = lowering.objectives
    exported._search_only = lowering.search_only
    exported.can_prove = lowering.magnitude <= MAX_PROVED_VALUE
    if exported.objectives:
        exported.minimize(exported.objectives[0])
    if exported.validate():
        raise TooLargeError
    return exported

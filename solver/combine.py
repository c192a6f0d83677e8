"""Joins models of the same fields into one, whose tilings are legal in all of them."""

import copy
from dataclasses import replace

from tilesat.schemas.errors import InputError
from tilesat.schemas.terms import Memory
from tilesat.solver.expr.expression import Expr, Value, term
from tilesat.solver.model import Model


def also_legal_in(model: Model, other: Model, label: str) -> Model:
    """`model`, with the rules and memories in which `other` differs, each named `NAME@label`.

    The domains and the cost stay those of `model`.
    """
    if list(model.fields) != list(other.fields) or model.variables.keys() != other.variables.keys():
        raise InputError(f"a tiling has other fields on {label}, so no one tiling can serve it too")
    joined = copy.copy(model)
    vars(joined).update({name: copy.copy(value) for name, value in vars(model).items()})
    renamed = _carry_formulas(joined, other, label)

    def carried(value: Value) -> Value:
        return Expr(value.tree.renamed(renamed)) if isinstance(value, Expr) else value

    own, added = {rule.name: rule for rule in model.rules()}, {}
    for rule in other.rules():
        condition, twin = carried(rule.condition), own.get(rule.name)
        if twin and twin.kind == rule.kind and term(twin.condition) == term(condition):
            continue
        added[rule.name] = name = f"{rule.name}@{label}"
        if rule.memory:
            pool, memory = other.pools[rule.memory], f"{rule.memory}@{label}"
            joined.memory(Memory(memory, pool.capacity), rule=name)
            joined.pools[memory].buffers = [replace(buffer, bytes=carried(buffer.bytes)) for buffer in pool.buffers]
        else:
            joined.require(name, condition, rule.kind, rule.why, gate=rule.gate, margin=rule.margin)
    for rule_set in model.rule_sets.keys() & other.rule_sets.keys():
        adds, drops = (
            {*mine, *(added[name] for name in theirs if name in added)}
            for mine, theirs in zip(model.rule_sets[rule_set], other.rule_sets[rule_set], strict=True)
        )
        joined.rule_set(rule_set, adds=adds, drops=drops)
    joined.estimated = model.estimated or other.estimated
    joined.notes += [note for note in other.notes if note not in model.notes]
    return joined


def _carry_formulas(joined: Model, other: Model, label: str) -> dict[str, str]:
    """Copies the formulas that differ, or that read one that does, under new names. A field is one for both."""
    shared = {name: tree for name, tree in other.formulas.items() if name not in other.fields}
    differing = {name for name, tree in shared.items() if joined.formulas.get(name) != tree}
    reads = {name: tree.names() for name, tree in shared.items()}
    while more := {name for name in shared.keys() - differing if reads[name] & differing}:
        differing |= more
    renamed = {name: f"{name}@{label}" for name in differing}
    joined.formulas |= {renamed[name]: tree.renamed(renamed) for name, tree in shared.items() if name in differing}
    return renamed

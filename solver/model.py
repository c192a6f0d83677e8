"""`Model`: an operator's variables, buffers, rules and cost, stated once for every engine."""

import copy
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilesat.schemas.errors import InputError, unknown_name
from tilesat.schemas.names import resolve_name
from tilesat.schemas.terms import Memory, RuleKind
from tilesat.solver.expr.expression import (
    Expr,
    Number,
    Value,
    align_up,
    all_of,
    any_of,
    is_number,
    maximum,
    negate,
    term,
)
from tilesat.solver.expr.tree import Tree, symbol
from tilesat.solver.fields import Domain, Field

HARDWARE = RuleKind.HARDWARE
KERNEL = RuleKind.KERNEL
CONVENTION = RuleKind.CONVENTION
COVERAGE = RuleKind.COVERAGE
INT32, UINT32 = range(-(2**31), 2**31), range(2**32)
MAX_VARIABLES = 256


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    condition: Value
    kind: RuleKind
    why: str = ""
    gate: bool = False  # when it is broken, the other rules are not judged
    memory: str | None = None  # of a capacity rule
    margin: bool = False  # a convention that leaves room for an estimate's error
    quoted: bool = False  # `why` is the condition as its author wrote it, and messages show no other form


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    bytes: Value  # with padding and copies
    live: tuple[int, int] | None
    pad: int = 1

    def is_alive(self, step: int) -> bool:
        return self.live is None or self.live[0] <= step <= self.live[1]


@dataclass(eq=False)
class Pool:
    """The buffers of one memory."""

    capacity: int
    rule: str
    reserve: int = 0
    buffers: list[Buffer] = field(default_factory=list)

    def groups(self) -> list[list[Buffer]]:
        """The sets of buffers that are alive together. Use peaks at a step where some buffer starts."""
        starts = sorted({buffer.live[0] for buffer in self.buffers if buffer.live}) or [0]
        return [[buffer for buffer in self.buffers if buffer.is_alive(step)] for step in starts]

    def peak(self) -> Value:
        return maximum(*(sum(buffer.bytes for buffer in group) for group in self.groups()))


class Symbols:
    """A model's names as attributes, those that are declared later included."""

    def __init__(self, model: "Model") -> None:
        self._model = model

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("_"):
            raise AttributeError(name)
        model = self._model
        if name in model.variables:
            return model.variables[name].expr
        if name not in model.formulas:
            raise AttributeError(str(unknown_name("name", name, model.names)))
        return (Number if is_number(Expr(model.formulas[name])) else Expr)(symbol(name))


class Model:
    """A space of tilings and their cost.

    Set `estimated` when the footprints are not exact, `calibrated` when the cost was fitted to measurements of such
    problems, and add to `notes` whatever else every result should say. Set `exhaustive` when the rules allow no value
    outside the domains.
    """

    def __init__(self, name: str = "model") -> None:
        self.name = name
        self.variables: dict[str, Field] = {}  # in the order chosen, with the hidden ones
        self.fields: dict[str, Field] = {}  # in the order shown, with the derived ones
        self.formulas: dict[str, Tree] = {}
        self.sizes: dict[str, int] = {}
        self.symbolic: set[str] = set()
        self.constants: dict[str, int] = {}
        self.assumed: dict[str, Value] = {}
        self.yielding: set[str] = set()  # assumed values that give way
        self.held: dict[str, Value] = {}
        self.free: set[str] = set()  # derived fields that a tiling may set otherwise
        self.types: dict[str, range] = {}
        self.completions: dict[str, range] = {}  # further values of fields with no type, which only completion tries
        self.pools: dict[str, Pool] = {}
        self.rule_sets: dict[str, tuple[frozenset[str], frozenset[str]]] = {}
        self.cost: Value | None = None
        self.terms: dict[str, Value] = {}
        self.ties: tuple[Value, ...] = ()
        self.ignored: tuple[str, ...] = ()
        self.exhaustive = False
        self.estimated = False
        self.shared_constants: frozenset[str] = frozenset()  # times that other operators are priced with too
        self.calibrated = False
        self.error: float | None = None  # of a calibrated cost: its median relative error on unseen problems
        self.roofline: int | None = None  # the cycles at peak compute or bandwidth, which `calibrate` compares with
        self.notes: list[str] = []
        self._rules: dict[str, Rule] = {}
        self.rule_set("default")
        self.rule_set("legal")

    def choose(
        self, name: str, values: Iterable[Any], doc: str = "", *, hidden: bool = False, as_given: bool = False
    ) -> Expr:
        """Adds a variable over integers, booleans or words.

        Rows are listed, and ties broken, by the variables in the order chosen: smaller numbers first, words as given.
        A `hidden` variable is no field of the tiling, so the fields must determine it.
        With `as_given`, numbers too are listed as given; floats and mixed values are held, like words, by position.
        """
        self._claim(name)
        if len(self.variables) == MAX_VARIABLES:
            raise InputError(f"a model may have at most {MAX_VARIABLES} variables")
        self.variables[name] = variable = (Field.as_given if as_given else Field.chosen)(name, values, doc)
        if not hidden:
            self.fields[name] = variable
        return variable.expr

    def derive(self, name: str, value: Value, doc: str = "", *, free: bool = False) -> Expr:
        """Adds a field that follows from the others.

        A tiling that states another value for it is illegal. If it is `free`, only your rules judge that value.
        """
        derived = self.define(name, value)
        self.fields[name] = Field(name, Domain([]), doc)
        if free:
            self.free.add(name)
        else:
            self.require(f"derived-{name}", derived == value, why=f"{name} follows from the other fields")
        return derived

    def field_type(self, values: range, *names: str) -> None:
        """States what the kernel's type, such as `INT32`, can hold in these fields, or in every numeric one so far.

        Any other value breaks the rule `type`. The values given to `choose` then only guide the search: `fix`, `where`
        and completion look through the whole type. A field with no type is searched among its listed values alone.
        """
        numbers = [name for name, field in self.fields.items() if not field.labels]
        self.types |= {resolve_name("numeric field", name, numbers): values for name in names or numbers}
        fits = [(Expr.named(name) >= held[0]) & (Expr.named(name) <= held[-1]) for name, held in self.types.items()]
        self._rules["type"] = Rule("type", all_of(fits), KERNEL, "each field fits its type in the kernel", gate=True)

    def assume(self, name: str, code: Value, *, yields: bool = False) -> None:
        """Sets what a variable is in a given tiling that leaves it out. It may read the other fields.

        A value that `yields` is only tried first: if the tiling is illegal with it, another is solved for.
        """
        if yields:
            self.yielding.add(resolve_name("variable", name, self.variables))
        self.assumed[resolve_name("variable", name, self.variables)] = code

    def hold(self, name: str, code: Value) -> None:
        """Marks a variable in which larger is not better. `maximal` keeps it at `code`, which may read the others."""
        self.held[resolve_name("variable", name, self.variables)] = code

    def define(self, name: str, value: Value) -> Expr:
        """Names a formula, so that messages, the manual and `where` can speak of it."""
        self._claim(name)
        self.formulas[name] = term(value)
        return (Number if is_number(value) else Expr)(symbol(name))

    def size(self, name: str, value: int, *, symbolic: bool = False) -> Expr:
        """Names one of the problem's sizes.

        `symbolic` promises that the buffers, the derived fields and the hardware and kernel rules read this size only
        through its name, never as a number, so that legality can be proved over a range of it. Domains, conventions
        and the cost may still read the number, except in a divisor that can be zero.
        """
        self.sizes[name] = value
        if symbolic:
            self.symbolic.add(name)
        return self.define(name, value)

    def constant(self, name: str, value: int) -> Expr:
        """Names a price in the cost."""
        self.constants[name] = value
        return self.define(name, value)

    def set_constant(self, name: str, value: int) -> None:
        """Changes a price."""
        self.constants[resolve_name("constant", name, self.constants)] = value
        self.formulas[resolve_name("constant", name, self.constants)] = term(value)

    def show_fields(self, names: Sequence[str], *, ignoring: Sequence[str] = ()) -> None:
        """Sets the order of the fields, and the further names that a given tiling may hold to no effect."""
        if sorted(names) != sorted(self.fields):
            raise InputError(f"show_fields needs each of these names once: {', '.join(self.fields)}")
        self.fields = {name: self.fields[name] for name in names}
        self.ignored = tuple(ignoring)

    def memory(self, memory: Memory, *, reserve: int = 0, rule: str | None = None) -> None:
        """Declares a memory ahead of its buffers, to keep some of it back or to name its capacity rule."""
        if not isinstance(memory, Memory):
            raise InputError(f"a buffer lives in a chip's memory or in Memory(name, capacity), not in {memory!r}")
        if memory.name in self.pools:
            raise InputError(f"memory {memory.name!r} is already declared")
        pool = Pool(int(memory) - reserve, rule or memory.name, reserve)
        self._add_rule(Rule(pool.rule, True, HARDWARE, f"the buffers fit {memory.name.upper()}", memory=memory.name))
        self.pools[memory.name] = pool

    def buffer(
        self,
        memory: Memory,
        name: str,
        size: Value,
        *,
        copies: Value = 1,
        pad: int = 1,
        live: tuple[int, int] | None = None,
    ) -> Value:
        """Adds `copies` of a buffer of `size` bytes, each padded to a multiple of `pad`, and returns their bytes.

        `live` is its first and last step. Buffers that are never alive together share space.
        """
        if getattr(memory, "name", None) not in self.pools:
            self.memory(memory)
        pool = self.pools[memory.name]
        if memory != (declared := pool.capacity + pool.reserve):
            raise InputError(f"memory {memory.name!r} is given two capacities, {declared} and {int(memory)}")
        if any(buffer.name == name for buffer in pool.buffers):
            raise InputError(f"memory {memory.name!r} already has a buffer {name!r}")
        if pad < 1:
            raise InputError(f"buffer {name!r} needs a positive pad")
        if live is not None and (not isinstance(live, tuple | list) or len(live) != 2 or live[0] > live[1]):
            raise InputError(f"buffer {name!r}: live is its first and last step, as in (0, 2), not {live!r:.60}")
        total = (size if pad == 1 else align_up(size, pad)) * copies
        pool.buffers.append(Buffer(name, total, live, pad))
        return total

    def require(
        self,
        name: str,
        condition: Value,
        kind: RuleKind | str = KERNEL,
        why: str = "",
        *,
        gate: bool = False,
        margin: bool = False,
        quoted: bool = False,
    ) -> None:
        """Adds a rule. When a `gate` is broken, `verify` reports only the gates. Its advice keeps each `margin`."""
        term(condition)
        kind = RuleKind(resolve_name("rule class", kind, list(RuleKind)))
        if gate and kind == CONVENTION:
            raise InputError(f"the convention {name!r} cannot be a gate: it would hide the rules that decide legality")
        self._add_rule(Rule(name, condition, kind, why, gate, margin=margin, quoted=quoted))

    def covers(self, name: str, condition: Value, why: str, *, gate: bool = False) -> None:
        """States where the model can judge. The search stays inside, and a tiling outside is not judged.

        It is still illegal if it breaks a hardware or kernel rule. Outside a `gate`, only the other gates apply.
        """
        self.require(name, condition, COVERAGE, why, gate=gate)

    def rule_set(self, name: str, *, adds: Iterable[str] = (), drops: Iterable[str] = ()) -> None:
        """Declares a rule set: every hardware and kernel rule but `drops`, and the conventions in `adds`."""
        added, dropped = (
            frozenset(resolve_name("rule", rule, self._rules) for rule in rules) for rules in (adds, drops)
        )
        self.rule_sets[name] = added, dropped

    def minimize(self, cost: Value, *, terms: Mapping[str, Value] | None = None, ties: Sequence[Value] = ()) -> None:
        """Sets the cost in cycles, its named parts, and what to minimise next among equal costs."""
        term(cost)
        self.cost, self.terms, self.ties = cost, dict(terms or {}), tuple(ties)

    @property
    def names(self) -> dict[str, Expr]:
        """Everything that a condition may speak of."""
        formulas = {name: Expr.named(name) for name in self.formulas}
        return {name: variable.expr for name, variable in self.variables.items()} | formulas

    @property
    def symbols(self) -> "Symbols":
        """The variables and named formulas as attributes: with `t = model.symbols`, write `t.baseM`."""
        return Symbols(self)

    @property
    def objectives(self) -> list[Value]:
        """What `solve` minimises, in order."""
        return [] if self.cost is None else [self.cost, *self.ties]

    def rules(self, rule_set: str | None = None) -> list[Rule]:
        """The rules of one set, or all of them, in the order declared."""
        rules = [self._with_capacity(rule) for rule in self._rules.values()]
        if rule_set is None:
            return rules
        added, dropped = self.rule_sets[resolve_name("rule set", rule_set, self.rule_sets)]
        return [rule for rule in rules if rule.name in added or (rule.kind != CONVENTION and rule.name not in dropped)]

    def quantities(self) -> list[Value]:
        """What must be computable for a tiling to have a meaning: its fields, its cost and its buffers' sizes."""
        derived = [Expr.named(name) for name in self.fields if name not in self.variables]
        cost = [] if self.cost is None else [self.cost, *self.terms.values(), *self.ties]
        return [*derived, *cost, *(buffer.bytes for pool in self.pools.values() for buffer in pool.buffers)]

    def computable(self) -> Rule:
        """What the engines keep unasked, as a rule to judge by. It holds where another rule already tells the fault."""
        has_values = all_of(Expr(term(quantity)) == quantity for quantity in self.quantities())
        is_told = [negate(rule.condition) for rule in self.rules("legal")]
        return Rule("computable", any_of([has_values, *is_told]), KERNEL, "the fields, buffers and cost have values")

    def variables_read(self, values: Iterable[Value], given: Collection[str]) -> set[str]:
        """The variables that `values` depend on once the `given` fields are known."""
        seen = set(given)
        read, stack = set(), list(map(term, values))
        while stack:
            for name in stack.pop().names() - seen:
                seen.add(name)
                if name in self.formulas:
                    stack.append(self.formulas[name])
                else:
                    read.add(name)
        return read

    def is_settled_by(self, given: Collection[str], rules: Iterable[Rule]) -> bool:
        """Whether these fields leave nothing to choose: no variable is missing but hidden ones that nothing reads."""
        missing = self.variables.keys() - given
        if not missing or missing & self.fields.keys():
            return not missing
        return not self.variables_read([*self.quantities(), *(rule.condition for rule in rules)], given)

    def with_domains(self, domains: Mapping[str, Domain]) -> "Model":
        """A copy to search, in which these fields, chosen or derived, range over these values."""
        model, fields = copy.copy(self), self.variables | self.fields
        new = {name: domain for name, domain in domains.items() if domain is not fields[name].domain}
        changed = {name: replace(fields[name], domain=domain, order=()) for name, domain in new.items()}
        model.variables = self.variables | changed
        model.fields = {name: changed.get(name, field) for name, field in self.fields.items()}
        model.formulas = {name: formula for name, formula in self.formulas.items() if name not in changed}
        model.free = self.free - changed.keys()
        if model.free != self.free:  # a hidden variable that nothing reads any more would only repeat each row
            read = model.variables_read([*model.quantities(), *(rule.condition for rule in model.rules())], ())
            for name in self.variables.keys() - self.fields.keys() - read:
                model.variables[name] = replace(fields[name], domain=Domain(fields[name].domain.values[:1]))
        return model

    def _with_capacity(self, rule: Rule) -> Rule:
        if rule.memory is None:
            return rule
        pool = self.pools[rule.memory]
        fits = [operator.le(sum(buffer.bytes for buffer in group), pool.capacity) for group in pool.groups()]
        return replace(rule, condition=all_of([*fits, *(buffer.bytes >= 0 for buffer in pool.buffers)]))

    def _add_rule(self, rule: Rule) -> None:
        if rule.name in self._rules:
            raise InputError(f"the model already has a rule {rule.name!r}")
        self._rules[rule.name] = rule

    def _claim(self, name: str) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"{name!r} cannot be a name: use letters, digits and underscores")
        if name in self.variables or name in self.formulas:
            raise InputError(f"the model already has a name {name!r}")

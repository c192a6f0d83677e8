"""Random models, each with a brute-force reading that uses nothing of tilesat."""

import itertools
import math
import operator
import random
from dataclasses import dataclass

from hypothesis import strategies as st

import tilesat

# Each operation: on Python integers, and on tilesat's expressions.
BINARY = {
    "+": (operator.add,) * 2,
    "-": (operator.sub,) * 2,
    "*": (operator.mul,) * 2,
    "//": (operator.floordiv,) * 2,
    "%": (operator.mod,) * 2,
    "ceil": (lambda a, b: a // b + (a % b != 0), tilesat.ceil_div),
    "align": (lambda a, b: a + -a % b, tilesat.align_up),
    "min": (min, tilesat.minimum),
    "max": (max, tilesat.maximum),
    "gcd": (math.gcd, tilesat.gcd),
}
COMPARISONS = {name: (getattr(operator, name),) * 2 for name in ("le", "lt", "ge", "eq", "ne")}
COMPARISONS["divides"] = (lambda a, b: b % a == 0, tilesat.divides)


def plain(tree, point):
    """The tree's value, or None where it divides by zero. One side can settle `and` and `or`."""
    kind, *parts = tree
    if kind in ("number", "named", "variable"):
        return point[parts[0]] if kind == "variable" else parts[0]
    if kind == "in":
        value = plain(parts[0], point)
        return None if value is None else value in parts[1]
    values = [plain(part, point) for part in parts]
    if kind == "select":
        return None if values[0] is None else values[1] if values[0] else values[2]
    if kind in ("and", "or") and (kind == "or") in [bool(value) for value in values if value is not None]:
        return kind == "or"
    if None in values:
        return None
    if kind in ("and", "or", "not", "pow2"):
        power = next(2**bit for bit in itertools.count() if 2**bit >= values[0])
        return {"and": True, "or": False, "not": not values[0], "pow2": power}[kind]
    try:
        return (BINARY | COMPARISONS)[kind][0](*values)
    except ZeroDivisionError:
        return None


def symbolic(tree, model):
    kind, *parts = tree
    if kind in ("number", "named"):
        return model.define(f"c{len(model.formulas)}", parts[0])
    if kind == "variable":
        return model.names[f"x{parts[0]}"]
    if kind == "in":
        return tilesat.one_of(symbolic(parts[0], model), parts[1])
    others = {"and": operator.and_, "or": operator.or_, "not": operator.invert}
    others |= {"select": tilesat.select, "pow2": tilesat.next_pow2}
    function = others.get(kind) or (BINARY | COMPARISONS)[kind][1]
    operands = [symbolic(part, model) for part in parts]
    if any(part[0] != "number" for part in parts):  # beside an expression, a number is a plain int, as users write it
        operands = [part[1] if part[0] == "number" else expr for part, expr in zip(parts, operands, strict=True)]
    return function(*operands)


@dataclass
class RandomModel:
    domains: list
    rules: list
    cost: tuple

    def build(self):
        model = tilesat.Model()
        for index, domain in enumerate(self.domains):
            model.choose(f"x{index}", domain)
        for index, rule in enumerate(self.rules):
            model.require(f"r{index}", symbolic(rule, model))
        model.minimize(symbolic(self.cost, model))
        return model

    def rows(self, rules=None):
        rules = self.rules if rules is None else rules
        points = itertools.product(*map(sorted, self.domains))
        return [p for p in points if all(plain(rule, p) for rule in rules) and plain(self.cost, p) is not None]

    def ranked(self):
        return sorted((plain(self.cost, row), row) for row in self.rows())


def _number(rng, count, depth, scale):
    if depth == 0 or rng.random() < 0.15:
        is_variable = rng.random() < 0.75
        return (
            ("variable", rng.randrange(count))
            if is_variable
            else ("number", rng.randint(-3, 12) * rng.choice([1, scale]) + rng.randint(0, 1))
        )
    kind = rng.choice([*BINARY, "+", "*", "*", "select", "pow2"])
    parts = [_number(rng, count, depth - 1, scale) for _ in range(1 if kind == "pow2" else 2)]
    return (kind, _condition(rng, count, depth - 1, scale), *parts) if kind == "select" else (kind, *parts)


def _condition(rng, count, depth, scale):
    kind = rng.choice([*COMPARISONS, "le", "le", "ge", "ne", "in", *(["and", "or", "or", "not"] if depth else [])])
    if kind == "in":
        return kind, _number(rng, count, depth, scale), frozenset(rng.sample(range(-4, 20), 12))
    part = _condition if kind in ("and", "or", "not") else _number
    return kind, *(part(rng, count, max(depth - 1, 0), scale) for _ in range(1 if kind == "not" else 2))


def _domain(rng):
    low, step = rng.choice([-4, 0, 1, 1, 1, 2, 4]), rng.choice([1, 1, 2, 4])
    return range(low, low + step * rng.randint(1, 7), step) if rng.random() < 0.6 else rng.sample(range(low, 17), 5)


def random_model(rng, scale=1):
    count = rng.randint(1, 4)
    rules = [_condition(rng, count, rng.randint(1, 3), scale) for _ in range(rng.randint(0, 3))]
    return RandomModel([_domain(rng) for _ in range(count)], rules, _number(rng, count, 3, scale))


def _rule_over(rng, count, shared, depth):
    kind = rng.choice(["le", "ge", "eq", "eq", "ne", *(["and", "or", "select"] if depth else [])])
    if kind in COMPARISONS:
        return kind, rng.choice(shared), _number(rng, count, 0, 1)
    return kind, *(_rule_over(rng, count, shared, depth - 1) for _ in range(3 if kind == "select" else 2))


def model_with_shared_formulas(rng):
    """Its rules read the same formulas, so they often contradict each other. Rules drawn apart seldom do that."""
    count = rng.randint(3, 4)
    remainder = ("%", (rng.choice("+*"), ("variable", 0), ("variable", 1)), ("number", rng.randint(3, 17)))
    shared = [remainder, _number(rng, count - 1, 2, 1)]
    rules = [_rule_over(rng, count, shared, rng.randint(0, 1)) for _ in range(3)]
    return RandomModel([_domain(rng) for _ in range(count)], rules, rng.choice(shared))


def random_models(scale=1):
    """With a large `scale`, values pass what doubles and 64-bit integers hold."""
    return st.integers(0, 2**32).map(lambda seed: random_model(random.Random(seed), scale))


def _large(rng, bits):
    """A constant of about this many bits: next to a power of two, or anywhere."""
    size = 2**bits + rng.choice([-1, 0, 1, 1, rng.randrange(2**bits)])
    return rng.choice(["number", "named"]), size * rng.choice([1, 1, 1, -1])


def _aimed_number(rng, count, bits, depth):
    """Large products, divisors of either sign, and terms that algebra would cancel."""
    variable, small = ("variable", rng.randrange(count)), ("number", rng.randint(-9, 9))
    if depth == 0:
        scaled = ("*", variable, _large(rng, bits))
        return rng.choice([scaled, scaled, ("+", scaled, small), ("+", variable, _large(rng, bits)), variable])
    inner, shifted = _aimed_number(rng, count, bits, rng.randrange(depth)), ("+", variable, small)
    factor = rng.choice([variable, variable, shifted, _number(rng, count, 1, 1)])
    division = rng.choice(["//", "%", "ceil", "align", "align"])
    cancelled = rng.choice([("-", inner, inner), ("*", inner, ("number", 0)), (division, inner, inner)])
    other = _aimed_number(rng, count, rng.randint(1, bits), depth - 1)
    return rng.choice(
        [
            *[("*", factor, inner), (division, inner, factor)] * 3,
            (division, inner, rng.choice([small, _large(rng, rng.randint(1, bits))])),
            (rng.choice(list(BINARY)), inner, other),
            ("select", _aimed_condition(rng, count, bits, depth - 1), inner, other),
            ("+", cancelled, other),
        ]
    )


def _aimed_condition(rng, count, bits, depth):
    number = _aimed_number(rng, count, bits, depth)
    if rng.random() < 0.4:
        return rng.choice(["ne", "le", "eq"]), ("%", number, ("number", rng.choice([3, 7, 11]))), ("number", 2)
    return rng.choice(list(COMPARISONS)), number, _aimed_number(rng, count, bits, rng.randint(0, depth))


def _aimed_domain(rng, bits):
    low, far = rng.choice([-8, -3, 0, 1, 1, 1, 16]), rng.choice([1, 1, -1]) * 2 ** min(bits, 49)
    near_far = [rng.randint(-3, 3), *rng.sample(range(far - 4, far + 4), 3)]
    steps = range(low, low + (step := rng.choice([1, 1, 4, 16])) * rng.randint(2, 12), step)
    return rng.choice([steps, steps, steps, _domain(rng), list(dict.fromkeys(near_far))])


def aimed_model(rng):
    """A model aimed at what CP-SAT gets wrong, with constants of 4 to 58 bits."""
    count, bits = rng.choice([2, 2, 2, 3]), rng.randint(4, 58)
    rules = [_aimed_condition(rng, count, bits, rng.randint(1, 2)) for _ in range(rng.choice([0, 1, 1, 2]))]
    domains = [_aimed_domain(rng, bits) for _ in range(count)]
    return RandomModel(domains, rules, _aimed_number(rng, count, bits, rng.randint(1, 2)))

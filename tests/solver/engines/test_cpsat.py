"""Inputs on which CP-SAT is wrong in its default settings, and what happens when it errs or lacks memory."""

import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest
from ortools.sat.python import cp_model

import tilesat
from tilesat import align_up
from tilesat.solver.engines import cpsat, cpsat_solver
from tilesat.solver.queries.offsets import Item, pack

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads or limits memory as Linux does")


def best(result):
    return result.status, result.lower_bound, *(tuple(solution.tiling.values()) for solution in result.solutions)


def product(bits):
    model = tilesat.Model()
    x, z = model.choose("x", [16, 32]), model.choose("z", range(1, 9))
    model.minimize(z * (x * 2**bits + 1))
    return tilesat.space(model)


def kernel_file(folder, sizes, blocks, rule):
    path = folder / "kernel.toml"
    path.write_text(f'frontend = "plain"\nsizes = {{ {sizes} }}\nblocks = {{ {blocks} }}\nrequire = ["{rule}"]\n')
    return path


@pytest.mark.parametrize("bits", [26, 32, 44, 52])
def test_a_large_product_is_feasible(bits):
    assert best(product(bits).solve(engine="cp-sat")) == ("optimal", 16 * 2**bits + 1, (16, 1))


def test_costs_that_are_equal_as_doubles_are_told_apart(monkeypatch):
    monkeypatch.setattr(cpsat_solver, "MAX_PROVED_VALUE", 2**61)
    model = tilesat.Model()
    x = model.choose("x", range(1, 11))
    model.minimize(align_up(x + 2**55 + 1, x - 4))
    cost, x = min((-(-(x + 2**55 + 1) // (x - 4)) * (x - 4), x) for x in range(1, 11) if x != 4)
    assert best(tilesat.space(model).solve(engine="cp-sat")) == ("optimal", cost, (x,))


def remainders(a_values, b_values):
    """Its optimum, by brute force, costs 1073741829."""
    model = tilesat.Model()
    x, y = model.choose("x", range(1, 10)), model.choose("y", range(-3, 9))
    a, b = model.choose("a", a_values), model.choose("b", b_values)
    model.require("r", (a * b + a) % 1000003 == 777777)
    model.minimize(align_up(x * 1073741825, y) + (a * 7919 + b * 104729) % 100003)
    return tilesat.space(model)


def test_cp_sat_finds_an_optimum_at_a_negative_divisor():
    result = remainders(range(50650, 50660), range(27370, 27380)).solve(engine="cp-sat")
    assert best(result) == ("optimal", 1073741829, (1, -3, 50655, 27376))


def test_a_turn_of_cp_sat_does_not_end_the_search_at_a_dearer_tiling(monkeypatch):
    monkeypatch.setattr("tilesat.solver.engines.best._FIRST_TURN", 0.01)
    monkeypatch.setattr("tilesat.solver.engines.best._CPSAT_SHARE", 100)
    result = remainders(range(1, 100000), range(1, 100000)).solve(time_limit=1)
    assert result.lower_bound <= 1073741829
    assert result.status != "optimal" or result.solutions[0].cost.cycles == 1073741829


def test_a_rule_that_fails_at_a_negative_divisor_is_not_proved(tmp_path, monkeypatch):
    monkeypatch.setattr("tilesat.solver.queries.over_sizes._CPSAT_SHARE", 0.01)
    rule = "k == 4 or align_up(n * 1073741825, k - 4) % 1000003 != 777777"
    path = kernel_file(tmp_path, "n = 100, k = 5", "B = [1]", rule)
    failure = tilesat.prove(path, {"B": 1}, n="1..1000000", k="1..12").failure
    n, k = np.ix_(np.arange(1, 200_000), [k for k in range(1, 13) if k != 4])
    rows, columns = np.nonzero(-(-n * 1073741825 // (k - 4)) * (k - 4) % 1000003 == 777777)
    least = min(zip(n[rows, 0], k[0, columns], strict=True), key=sum)
    assert (tuple(failure.sizes.values()), failure.is_smallest) == (least, True)


def test_cp_sat_lists_and_solves_with_a_divisor_of_either_sign(cli, tmp_path):
    blocks = f"x = {list(range(1, 10))}, y = {list(range(1, 13))}"
    path = kernel_file(tmp_path, "n = 3", blocks, "align_up(x * 1073741825, y - 4) % 7 != n")
    ours, theirs = (cli("enumerate", path, "--engine", engine).out.splitlines() for engine in ("diagram", "cp-sat"))
    assert (len(theirs), sorted(theirs)) == (1 + 90, sorted(ours))
    ours, theirs = (cli("solve", path, "--engine", engine, "--json") for engine in ("branch-and-bound", "cp-sat"))
    assert (theirs.status, theirs.json["solutions"]) == (0, ours.json["solutions"])


def test_past_its_range_cp_sat_proves_nothing(monkeypatch):
    monkeypatch.setattr(cpsat.CpSatSearch, "_prove_next", lambda *_: cp_model.INFEASIBLE)
    assert best(product(52).solve(engine="cp-sat")) == ("optimal", 2**56 + 1, (16, 1))


def test_what_presolve_says_is_no_proof(monkeypatch):
    def run(solver, model):
        return cp_model.INFEASIBLE if solver.parameters.cp_model_presolve else cpsat_solver.run(solver, model)

    monkeypatch.setattr(cpsat, "run", run)
    assert best(product(4).solve(engine="cp-sat")) == ("optimal", 257, (16, 1))


def test_a_proof_that_a_known_point_contradicts_is_dropped(monkeypatch):
    def run(solver, model):
        return cpsat_solver.run(solver, model) if solver.parameters.cp_model_presolve else cp_model.INFEASIBLE

    monkeypatch.setattr(cpsat, "run", run)
    assert best(product(4).solve(2, engine="cp-sat")) == ("optimal", 257, (16, 1), (32, 1))


def test_past_its_range_a_listing_that_loses_rows_says_so(monkeypatch):
    model = tilesat.Model()
    x, y = model.choose("x", range(1, 5)), model.choose("y", range(1, 5))
    model.require("r", (x * 2**55 + y) % 3 != 0)
    monkeypatch.setattr(cpsat._Collector, "on_solution_callback", lambda _: None)
    with pytest.raises(tilesat.LimitError, match="listed 0 of 10"):
        list(tilesat.space(model).batches(engine="cp-sat"))


def test_offsets_past_the_range_keep_the_first_fit():
    packing = pack([Item(2**70 + 1, 32), Item(2**70 + 3, 32)], [[0, 1]], 1)
    assert (packing.offsets, packing.bound) == ([2**70 + 32, 0], 2**71 + 4)


def test_a_search_that_runs_away_in_memory_is_left_to_branch_and_bound(monkeypatch):
    def run(solver, model):
        raise cpsat_solver.RunawayError

    monkeypatch.setattr(cpsat, "run", run)
    assert best(product(4).solve(engine="cp-sat")) == ("optimal", 257, (16, 1))


@pytest.fixture
def cp_sat_alone(monkeypatch):
    monkeypatch.setattr("tilesat.solver.engines.best._take_turns", lambda *_: pytest.fail("CP-SAT gave no proof"))


def test_a_gcd_may_be_a_divisor(cp_sat_alone):
    model = tilesat.Model()
    x, y = model.choose("x", range(1, 30)), model.choose("y", range(2, 30))
    model.require("r", x * y // tilesat.gcd(x, y) == 72)
    model.minimize(3 * x + y)
    cost, *point = min((3 * x + y, x, y) for x in range(1, 30) for y in range(2, 30) if math.lcm(x, y) == 72)
    assert best(tilesat.space(model).solve(engine="cp-sat")) == ("optimal", cost, tuple(point))


@pytest.mark.parametrize("seed", range(20))
def test_ties_are_broken_in_order_whatever_their_signs_and_sizes(seed, cp_sat_alone):
    rng = random.Random(seed)
    scales = [rng.choice([0, 1, -1]) * 2 ** rng.choice([0, 0, 10, 22, 46]) for _ in range(3)]
    shifts = [rng.choice([0, 5, -(2**20), 2**40]) for _ in scales]
    has_product = seed % 2

    def objectives(x, y, z):
        keys = [(x + z) % 3, (x + 2 * y) % 4, y - z]
        cost = (x * y if has_product else x + y) % 2
        return cost, *(key * scale + shift for key, scale, shift in zip(keys, scales, shifts, strict=True))

    model, values = tilesat.Model(), range(-2, 4)
    cost, *ties = objectives(*(model.choose(name, values) for name in "xyz"))
    model.minimize(cost, ties=ties)
    ranked = sorted(itertools.product(values, repeat=3), key=lambda point: (objectives(*point), point))
    assert best(tilesat.space(model).solve(3, engine="cp-sat")) == ("optimal", 0, *ranked[:3])


@pytest.mark.parametrize("seed", range(5))
def test_values_that_only_expensive_tilings_reach_do_not_stop_a_proof(seed, cp_sat_alone):
    total = random.Random(seed).randrange(2**29, 2**30)

    def cost(x, y):
        return (total // x**4 + 1) * (total // y**4 + 1) * (total // (x * y) ** 2 + 1) + 1000 * x * y

    model, values = tilesat.Model(), range(1, 101)
    model.minimize(cost(model.choose("x", values), model.choose("y", values)))
    least, *point = min((cost(x, y), x, y) for x in values for y in values)
    assert cost(1, 1) > 2**80
    assert best(tilesat.space(model).solve(engine="cp-sat")) == ("optimal", least, tuple(point))


def under_memory_limit(code):
    """Runs Python with the memory that it holds after `limit(spare)`, and that many bytes more."""
    start = """
import resource, sys, tilesat
def limit(spare):
    held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + spare,) * 2)
"""
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=120)


@only_linux
def test_huge_negative_divisors_are_listed_in_little_memory():
    done = under_memory_limit("""
from tilesat import align_up, ceil_div, maximum, minimum, select
import pyarrow, tilesat.solver.engines.cpsat
limit(2**31)
model = tilesat.Model()
x, y = model.choose("x", range(-8, 40, 4)), model.choose("y", [-2**49 - 2, -2**49, -2**49 + 2, -2])
model.require("a", minimum(ceil_div(y, y), y * x) <= ceil_div(y, x) // x)
model.require("b", x != select(32 + x <= -2**62 // y, maximum(y, -y), ceil_div(x, y)))
model.minimize(align_up(y, 5) + x)
print(sum(map(len, tilesat.space(model).batches(engine="cp-sat"))))
""")
    points = [(x, y) for x in range(-8, 40, 4) for y in (-(2**49) - 2, -(2**49), -(2**49) + 2, -2) if x]
    legal = [(x, y) for x, y in points if min(1, y * x) <= -(-y // x) // x]
    assert int(done.stdout) == sum(x != (-y if 32 + x <= -(2**62) // y else -(-x // y)) for x, y in legal)


@only_linux
def test_products_that_cancel_do_not_make_cp_sat_run_away():
    done = under_memory_limit("""
import tilesat.solver.engines.cpsat
from tilesat import align_up, next_pow2
limit(2**31)
model = tilesat.Model()
x, y = model.choose("x", [-3, 2**26 - 2, 2**26 - 1, 2**26]), model.choose("y", range(1, 4))
model.require("r", align_up(y * 2**26 - 8, x - 2) != y * -4097)
large = (x + 8) * (y * (1 - 2**26))
model.minimize(large - large + next_pow2(y) * x)
space = tilesat.space(model)
exported = space.cp_model()
solver = exported.safe_solver(time_limit=30)
print(solver.status_name(solver.solve(exported)), exported.tiling(solver))
""")
    assert done.stdout == "OPTIMAL {'x': -3, 'y': 3}\n"


@only_linux
def test_cp_sat_is_stopped_when_its_memory_grows():
    done = under_memory_limit("""
from tilesat.solver.engines import cpsat_solver
from tilesat.solver.engines.cpsat_solver import cp_model
limit(2**31)
cpsat_solver.MAX_GROWTH = 2**25
model = cp_model.CpModel()
x, y, z = (model.new_int_var(0, 2**50, "") for _ in range(3))
model.add_multiplication_equality(y, [x, model.new_int_var(1, 2, "")])
model.add_multiplication_equality(z, [y, model.new_int_var(1, 2, "")])
model.add(x > z).only_enforce_if(on := model.new_bool_var(""))
model.maximize(on)
cpsat_solver.run(cpsat_solver.new_solver(), model)
""")
    assert "CP-SAT needs too much memory" in done.stderr


@only_linux
def test_with_no_memory_to_load_cp_sat_there_is_no_answer():
    done = under_memory_limit("""
from tilesat.cli.main import run
problem = ["solve", "matmul", "m=64", "n=64", "k=64"]
run(problem)
limit(2**24)
sys.exit(run([*problem, "--engine", "cp-sat"]))
""")
    assert (done.returncode, done.stderr.startswith("error: "), "memory" in done.stderr) == (3, True, True)

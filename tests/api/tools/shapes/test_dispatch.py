import itertools
import json
import subprocess

import pytest

import tilesat
from tests.api.toy_operators import AWKWARD_NAMES, Rows, cycles, fits, optimum, toy


def holds(span, size):
    return size in range(span.first, span.last + 1, span.step)


def check_by_brute_force(table, rows, cols, is_near=True):
    for shape in itertools.product(rows, cols):
        sizes = {name: size for name, size in zip(("rows", "cols"), shape, strict=True) if name in table.ranges}
        (entry,) = [e for e in table.entries if all(holds(e.ranges[name], size) for name, size in sizes.items())]
        assert entry.tiling == table(**sizes) and fits(shape[1], **entry.tiling)
        assert not is_near or 100 * cycles(*shape, **entry.tiling) <= (100 + table.within) * optimum(*shape)


@pytest.fixture(scope="module")
def grid():
    return tilesat.dispatch(toy(), rows="8..64:8", cols=range(10, 200, 30), within=20, samples=100)


def test_a_long_range_is_proved_legal_and_says_that_its_cost_was_sampled():
    table = tilesat.dispatch(toy(), rows=range(1, 1201), within=10, samples=64)
    check_by_brute_force(table, range(1, 1201), [8])
    assert {entry.legality for entry in table.entries} == {"proved"}
    assert table.entries[-1].optimality == "sampled" and max(entry.gap for entry in table.entries) <= 10


def test_a_few_shapes_are_all_solved(grid):
    check_by_brute_force(grid, range(8, 65, 8), range(10, 200, 30))
    assert {(entry.legality, entry.optimality) for entry in grid.entries} == {("proved", "proved")}
    assert sum(entry.solved for entry in grid.entries) == 8 * 7 > len(grid.entries)


def test_the_proof_finds_the_one_size_that_samples_miss():
    def limit(model, p):
        model.require("odd-size", (model.names["rows"] != 777_777) | (model.names["tile"] <= 2))

    table = tilesat.dispatch(toy(extra=limit), rows="100000..1000000", samples=4)
    assert [table(rows=rows)["tile"] <= 2 for rows in (777_776, 777_777, 777_778)] == [False, True, False]
    assert len(table.entries) == 3


def test_a_model_that_is_not_symbolic_is_only_sampled():
    (entry,) = tilesat.dispatch(toy(symbolic=False), rows="100000..1000000", samples=4).entries
    assert entry.legality == "sampled"


def test_fixed_fields_hold_in_every_entry():
    table = tilesat.dispatch(toy(), rows="1..500", within=50, samples=4, fix={"copies": 1}, where="tile % 4 == 0")
    assert all(entry.tiling["copies"] == 1 and entry.tiling["tile"] % 4 == 0 for entry in table.entries)


def test_a_size_without_a_tiling_is_named():
    table = tilesat.dispatch(toy(), rows=8, cols="4000..4200")
    assert (table.status, table.infeasible_at, table.conflict) == ("infeasible", {"cols": 4097}, ["ub"])


@pytest.mark.parametrize("name", ["tiles", "int", *AWKWARD_NAMES[2:4]])
def test_the_header_compiles_and_agrees_with_the_python_function(name, grid, tmp_path):
    namespace = {}
    exec(grid.emit("python", name), namespace)
    ((function, python),) = [(key, value) for key, value in namespace.items() if key != "__builtins__"]
    grid.write(tmp_path / "table.h", name)
    (tmp_path / "main.cc").write_text(f"""
        #include <stdio.h>
        #include "table.h"
        int main() {{
            for (int rows = -8; rows < 80; rows++) for (int cols = -20; cols < 230; cols++)
                if (auto* t = {function}(rows, cols)) printf("%d %d %lld %lld\\n", rows, cols, t->tile, t->copies);
        }}""")
    subprocess.run(["g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "main.cc"], cwd=tmp_path, check=True)
    printed = [list(map(int, line.split())) for line in subprocess.check_output([tmp_path / "a.out"]).splitlines()]
    shapes = list(itertools.product(range(8, 65, 8), range(10, 200, 30)))
    assert printed == [[*shape, *python(*shape).values()] for shape in shapes]
    assert all(python(rows, cols) == grid(rows=rows, cols=cols) for rows, cols in shapes)
    with pytest.raises(ValueError, match="no tiling for rows=9 cols=10"):
        python(9, 10)


def test_a_matmul_table_verifies_and_is_near_the_optimum(cli, tmp_path):
    outcome = cli("dispatch", "matmul", "m=4000..8192", "n=4096", "k=4096", "-o", tmp_path / "t.json", "--samples", 48)
    table = tilesat.DispatchTable(**json.loads((tmp_path / "t.json").read_text()))
    assert outcome.status == 0 and {entry.legality for entry in table.entries} == {"proved"}
    for m in range(4001, 8192, 501):
        space = tilesat.space("matmul", m=m, n=4096, k=4096)
        verdict = space.verify(table(m=m))
        assert verdict.legal and verdict.cost.cycles <= 1.05 * space.solve().solutions[0].cost.cycles


def test_a_field_of_fractions_is_a_double_in_cpp():
    op = toy(extra=lambda model, p: model.choose("scale", [0.5, 1.5], as_given=True))
    assert "    double scale;" in tilesat.dispatch(op, rows="1..2").emit("cpp")


def test_a_word_is_checked_as_itself_where_the_words_differ_by_shape():
    def modes(model, p):
        mode = model.choose("mode", ["b", "a"] if p.rows == 1000 else ["a", "b"])
        model.require("only-a", mode == "a")

    (entry,) = tilesat.dispatch(toy(False, modes), rows="1000..2000", within=100, samples=4).entries
    assert entry.tiling["mode"] == "a"


def spiked(at, is_illegal):
    """Tile 1 is best at every size but one, where it is slow or illegal."""

    def build(p, chip):
        model = tilesat.Model("spike")
        rows, tile = model.size("rows", p.rows), model.choose("tile", [1, 2])
        model.require("bank", (tile == 2) | (rows != at) | (not is_illegal))
        model.minimize(100 * rows * tilesat.select(tile == 2, 2, tilesat.select(rows == at, 6, 1)))
        return model

    return tilesat.Operator("spike", build, Rows, {"rows": 1})


@pytest.mark.parametrize("is_illegal", [False, True])
@pytest.mark.parametrize("samples", [4, 20])
def test_an_entry_holds_at_every_shape_that_was_solved_ahead(samples, is_illegal):
    for at in range(1, 31):
        table = tilesat.dispatch(spiked(at, is_illegal), rows="1..30", samples=samples)
        (entry,) = [entry for entry in table.entries if holds(entry.ranges["rows"], at)]
        assert entry.gap <= table.within
        assert entry.tiling == {"tile": 2} or entry.optimality == "sampled"

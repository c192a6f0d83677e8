"""The matmul model against vendor-tuned tilings, and its default rules against no conventions at all."""

import random

import pytest

import tilesat
from tilesat.solver.queries.evaluation import Evaluation

KERNELS = ["plain", "api", "k_serial", "k_atomic", "k_parallel"]
USUAL = {"baseM": 128, "baseN": 256, "baseK": 64}


def hyphenated(names):
    return sorted(name.replace("_", "-") for name in names)


def test_every_tuned_tiling_gets_its_verdict(data, reference):
    rows = reference("matmul/tuned.jsonl")
    verdicts = tilesat.verify_file("matmul", data / "matmul/tuned.jsonl")
    got = [(v.legal, sorted(v.broken_rules), sorted(v.broken_conventions)) for v in verdicts]
    assert got == [(r["legal"], hyphenated(r["broken_rules"]), hyphenated(r["broken_conventions"])) for r in rows]


def space_of(row):
    return tilesat.space("matmul", chip=row["chip"], kernel=row["kernel"], **row["problem"])


def test_each_illegal_tuned_tiling_has_a_legal_repair(reference):
    for row in reference("matmul/tuned.jsonl"):
        if not row["legal"]:
            verdict = space_of(row).verify(row["tiling"])
            assert sorted(violation.rule for violation in verdict.violations) == hyphenated(row["broken_rules"])
            assert space_of(row).verify(verdict.repair.tiling).legal


@pytest.mark.parametrize("source", ["MatMulV3", "QuantBatchMatmulV3"])
def test_the_optimum_costs_no_more_than_the_vendors_tiling(reference, source):
    rows = [row for row in reference("matmul/tuned.jsonl") if row["legal"] and row["source"] == source]
    for row in random.Random(0).sample(rows, 50):
        space = space_of(row)
        result = space.solve()
        assert result.status == "optimal"
        assert result.solutions[0].cost.cycles <= space.verify(row["tiling"]).cost.cycles, row


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_default_conventions_cut_off_no_cheaper_tiling(kernel):
    rng = random.Random(kernel)
    for _ in range(6):
        problem = {size: rng.randint(1, 90 if kernel == "k_atomic" else 300) for size in "mnk"} | {
            "kernel": kernel,
            "dtype": "fp32",
            "trans_b": True,
        }
        if kernel != "k_atomic":
            problem |= {"dtype": rng.choice(["fp16", "int8", "fp32"]), "trans_a": rng.random() < 0.5, "bias": True}
        chip = tilesat.chip("910B3", cube_cores=rng.choice([2, 5]), l1="64KiB", l0c="32KiB")
        spaces = (tilesat.space("matmul", chip=chip, rules=rules, **problem) for rules in ("default", "legal"))
        default, legal = (space.solve() for space in spaces)
        assert default.status == legal.status == "optimal"
        assert default.lower_bound == legal.lower_bound


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_engines_agree_with_the_cheapest_listed_row(kernel):
    chip = tilesat.chip("910B3", cube_cores=2)
    space = tilesat.space("matmul", chip=chip, m=40, n=30, k=30, dtype="fp32", trans_b=True, kernel=kernel)
    verdicts = [verdict for batch in space.batches() for verdict in space.verify_table(batch)]
    assert all(verdict.legal for verdict in verdicts)
    second_least = sorted(verdict.cycles for verdict in verdicts)[1]
    near = [row for row, verdict in enumerate(verdicts) if verdict.cycles <= second_least]

    def objectives(row):
        evaluation = Evaluation(space.model, space.codes(space[row]))
        return [evaluation.value(objective) for objective in space.model.objectives]

    cheapest = sorted(near, key=objectives)[:2]
    for engine in ("branch-and-bound", "cp-sat"):
        assert [s.tiling for s in space.solve(2, engine=engine).solutions] == [space[row] for row in cheapest]


def test_a_partial_tiling_is_completed_at_least_cost():
    space = tilesat.space("matmul", m=4096, n=4096, k=4096)
    verdict = space.verify(USUAL)
    assert verdict.legal
    assert verdict.cost == space.fix(**USUAL).solve().solutions[0].cost
    assert set(verdict.completed) == set(space.fields) - set(USUAL)


def test_an_overflow_gives_its_bytes_and_the_nearest_legal_tiling():
    verdict = tilesat.space("matmul", m=4096, n=4096, k=4096).verify(USUAL | {"dbL0C": 2})
    (violation,) = verdict.violations
    # Two copies of 128 x 256 sums of 4 bytes.
    assert (violation.rule, violation.needed, violation.available, violation.excess) == ("l0c", 262144, 131072, 131072)
    assert sum(verdict.repair.tiling[name] != value for name, value in (USUAL | {"dbL0C": 2}).items()) == 1


def test_a_broken_domain_is_reported_alone():
    space = tilesat.space("matmul", m=64, n=64, k=64)
    verdict = space.verify(space[0] | {"baseM": 0, "baseN": 100000})
    assert [violation.rule for violation in verdict.violations] == ["domain"]
    assert verdict.cost is None


def test_the_largest_sizes_do_not_overflow():
    size = 2**31 - 1
    space = tilesat.space("matmul", m=size, n=size, k=size)
    result = space.solve()
    assert result.status == "optimal"
    # No tiling beats 20 cores that each multiply 16 x 16 x 16 in a cycle.
    assert size**3 // (20 * 4096) <= result.lower_bound < 2 * size**3 // (20 * 4096)
    assert space.verify(result.solutions[0].tiling).cost.cycles == result.lower_bound
    with pytest.raises(tilesat.InputError, match="62 bits"):
        space.solve(engine="cp-sat")


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ({"m": 0}, "m=0"),
        ({"m": 2**31}, "less than or equal"),
        ({"m": 1.5}, "m=1.5"),
        ({"dtpye": "fp16"}, "did you mean 'dtype'"),
        ({"dtype": "fp8"}, "does not multiply"),
        ({"kernel": "k_serial", "batch": 2}, "takes no batch"),
        ({"kernel": "k_atomic"}, "needs dtype=float32"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(problem, cause):
    with pytest.raises(tilesat.InputError, match=cause):
        tilesat.space("matmul", **{"m": 64, "n": 64, "k": 64} | problem)

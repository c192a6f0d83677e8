import pytest

import tilesat

PROBLEM = {"m": 192, "n": 128, "k": 24576}


@pytest.mark.parametrize("more", [{}, {"batch": 2}, {"dtype": "float32", "trans_b": True}])
def test_any_kernel_is_the_best_of_those_that_apply(more):
    space = tilesat.space("matmul", kernel="any", **PROBLEM, **more).fix(dbL0C=1)
    own = {}
    for kernel in ("plain", "api", "k_serial", "k_atomic", "k_parallel", "waves", "sliding", "batched"):
        try:
            own[kernel] = tilesat.space("matmul", kernel=kernel, **PROBLEM, **more).fix(dbL0C=1).solve(top=3)
        except tilesat.InputError:
            continue
    if "batch" not in more:
        del own["batched"]
    result = space.solve(top=3, time_limit=600)
    cycles = sorted(solution.cost.cycles for found in own.values() for solution in found.solutions)
    assert [solution.cost.cycles for solution in result.solutions] == cycles[:3]
    assert (result.status, result.lower_bound) == ("optimal", cycles[0])
    assert {a.variant["kernel"]: a.lower_bound for a in result.alternatives if len(a.variant) == 1} == {
        k: r.lower_bound for k, r in own.items()
    }
    assert tilesat.space("matmul", **result.problem).verify(result.solutions[0].tiling).cost.cycles == cycles[0]


def test_any_kernel_is_infeasible_only_when_all_are():
    space = tilesat.space("matmul", kernel="any", **PROBLEM)
    some = space.where("singleCoreK < k").solve(time_limit=600)
    assert some.status == "optimal"
    assert {a.variant["kernel"] for a in some.alternatives if a.status == "infeasible"} == {"plain", "api", "waves"}
    assert space.fix(baseM=17).solve(time_limit=600).status == "infeasible"


def test_an_alternative_that_needs_more_than_its_share_gets_the_time_that_the_others_left(monkeypatch):
    search, limits = tilesat.Space._search, []

    def slow_plain(space, top, clock, *rest, **options):
        result = search(space, top, clock, *rest, **options)
        if space.instance.problem.kernel != "plain":
            return result
        limits.append(clock.seconds)
        return result if clock.seconds > 300 else result.model_copy(update={"status": "feasible", "seconds": 150})

    monkeypatch.setattr(tilesat.Space, "_search", slow_plain)
    result = tilesat.space("matmul", kernel="any", m=16, n=16, k=16, batch=2).solve(time_limit=600)
    assert (result.status, len(limits)) == ("optimal", 2)


def test_a_search_cut_short_is_not_called_optimal():
    result = tilesat.space("matmul", kernel="any", m=65536, n=65536, k=65536).solve(top=5000, time_limit=0.01)
    assert result.status in ("feasible", "unknown")


@pytest.mark.parametrize("command", [["count"], ["verify", "--tiling", "baseM=16"], ["sample", "-n", "1"]])
def test_other_questions_need_one_kernel(command, cli):
    outcome = cli(command[0], "matmul", "m=64", "n=64", "k=64", "kernel=any", *command[1:])
    assert outcome.status == 2 and "kernel=plain, kernel=api" in outcome.err


def test_emitted_code_names_the_kernel_that_won(cli):
    assert (
        "// kernel k_parallel" in cli("solve", "matmul", "m=192", "n=128", "k=24576", "kernel=any", "--emit", "cpp").out
    )


@pytest.mark.parametrize(
    ("problem", "tile", "within_error"),
    [
        ({"m": 4096, "n": 4096, "k": 4096}, (128, 256, 64), True),
        ({"m": 4096, "n": 33, "k": 16384}, (128, 48, 64), False),
        ({"m": 512, "n": 512, "k": 512, "out_dtype": "float32"}, (112, 128, 128), True),  # its error is unknown
    ],
)
def test_the_vendors_default_stands_beside_ours(problem, tile, within_error):
    space = tilesat.space("matmul", **problem)
    result = space.solve(baseline=True)
    usual = result.baseline.solution
    assert tuple(usual.tiling[name] for name in ("baseM", "baseN", "baseK")) == tile
    assert space.verify(usual.tiling).legal and result.baseline.within_error == within_error
    assert result.baseline.gain == pytest.approx(usual.cost.cycles / result.lower_bound - 1)
    assert (result.cost_error is not None) == result.calibrated == ("out_dtype" not in problem)

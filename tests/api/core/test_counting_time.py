"""The time limit of `count` and `sample` covers all their work, and never changes their answer."""

import pytest

import tilesat
from tilesat.core import scope
from tilesat.solver.engines.best import Best
from tilesat.solver.queries import listing

MATMUL = ["matmul", "m=4096", "n=4096", "k=4096", "kernel=api"]
ODD_AND_EVEN = "(baseM * baseN * stepKa + baseK * stepKb * singleCoreM) * singleCoreN % 1000003 * 2 % 16 == 7"


@pytest.mark.parametrize("command", [["count"], ["sample", "-n", "1"]])
def test_the_limit_covers_the_search_for_a_first_tiling(cli, command):
    ran = cli(*command, *MATMUL, "--where", ODD_AND_EVEN, "--time-limit", "0.05")
    assert ran.status == 3 and "within 0.05 s" in ran.err


def test_a_scope_that_is_not_proved_empty_is_not_widened(monkeypatch):
    space = tilesat.space("matmul", m=64, n=64, k=64).where("baseM >= 32")
    with monkeypatch.context() as patch:
        patch.setattr(scope, "optimize", lambda *arguments, **options: Best([], False, None))
        with pytest.raises(tilesat.LimitError, match="no legal tiling was found or ruled out"):
            space.count()
    assert space.count() == sum(tiling["baseM"] >= 32 for tiling in tilesat.space("matmul", m=64, n=64, k=64))


def test_an_empty_sample_does_not_list_the_space(cli, monkeypatch):
    monkeypatch.setattr(listing.Diagram, "batches", None)  # it has no time limit, and can take far longer
    assert cli("sample", *MATMUL, "-n", "0").status == 0
    assert cli("sample", *MATMUL, "-n", "1", "--where", "baseM < 0").status == 1


@pytest.mark.parametrize("method", ["sample", "sample_batch", "sample_batches"])
def test_each_way_to_sample_keeps_the_limit(method):
    space = tilesat.space("matmul", m=4096, n=4096, k=4096, kernel="api").where(ODD_AND_EVEN)
    with pytest.raises(tilesat.LimitError, match=r"within 0\.05 s"):
        getattr(space, method)(1, time_limit=0.05)

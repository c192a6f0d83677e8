"""Replays a grouped matmul loop by loop, with no formula of the model, under splits that the model never saw."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

import tilesat

BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "int8": 8}
CHIP = tilesat.chip("910B3", cube_cores=4, l1="32KiB", l0a="8KiB", l0b="8KiB", l0c="16KiB")


def pieces(span, size):
    return [span[start : start + size] for start in range(0, len(span), size)]


def fractal_bytes(rows, columns, bits):
    """A stored matrix is cut into fractals of 16 rows by 32 bytes."""
    return 512 * len(pieces(range(rows), 16)) * len(pieces(range(columns * bits), 256))


def random_split(rng, rows, groups):
    """Some groups are popular, and many are empty."""
    chosen = Counter(rng.choices(range(groups), [rng.random() ** 4 + 1e-9 for _ in range(groups)], k=rows))
    return [chosen[group] for group in range(groups)]


def replay(p, t, split):
    """How often each product is summed into C, and the number of blocks that each core takes."""
    summed = np.zeros((p["m"], p["n"], p["k"]), int)
    taken, cores = Counter(), itertools.cycle(range(t["usedCoreNum"]))
    for first, last in itertools.pairwise([0, *itertools.accumulate(split)]):
        blocks = itertools.product(
            pieces(range(first, last), t["singleCoreM"]), pieces(range(p["n"]), t["singleCoreN"])
        )
        for rows, columns in blocks:
            taken[next(cores)] += 1
            i = rows[: t["baseM"]]
            for j, k in itertools.product(
                pieces(columns, t["baseN"]), pieces(range(p["k"])[: t["singleCoreK"]], t["baseK"])
            ):
                summed[i.start : i.stop, j.start : j.stop, k.start : k.stop] += 1
    return summed, taken


def held_bytes(p, t):
    bits = BITS[p["dtype"]]
    a = fractal_bytes(t["baseM"], t["baseK"], bits)
    b = fractal_bytes(*((t["baseN"], t["baseK"]) if p["trans_b"] else (t["baseK"], t["baseN"])), bits)
    depth = p["k"] if p["trans_b"] else 16 * len(pieces(range(p["k"]), 16))  # a transposing load moves 16 rows of B
    a_in_l1 = [fractal_bytes(min(t["baseM"], p["m"]), depth, bits)] if p["resident"] == "a" else [a] * t["depthA1"]
    queues = {
        "l0a": [a] * t["dbL0A"],
        "l0b": [b] * t["dbL0B"],
        "l0c": [fractal_bytes(t["baseM"], t["baseN"], 32)] * t["dbL0C"],
        "l1": a_in_l1 + [b] * t["depthB1"] + [np.zeros(t["baseN"], np.float32).nbytes] * p["bias"],
    }
    return {memory: sum(slots) for memory, slots in queues.items()}


def small_problem(rng):
    problem = {size: rng.randint(1, 100) for size in "mnk"} | {"groups": rng.randint(1, 9)}
    problem |= {"dtype": rng.choice(list(BITS)), "resident": rng.choice(["none", "none", "a"])}
    return problem | {flag: rng.random() < 0.5 for flag in ("trans_b", "bias")}


def has(problem, tiling, condition):
    return (
        tilesat.space("grouped-matmul", chip=CHIP, rules="legal", **problem).fix(**tiling).where(condition).count() > 0
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_legal_tiling_covers_every_split_once_within_the_memories(seed):
    rng = random.Random(seed)
    problem = small_problem(rng)
    space = tilesat.space("grouped-matmul", chip=CHIP, rules="legal", **problem)
    for tiling in [*space.sample(3, seed=0), space.solve().solutions[0].tiling]:
        split = random_split(rng, problem["m"], problem["groups"])
        summed, taken = replay(problem, tiling, split)
        verdict = tilesat.space("grouped-matmul", chip=CHIP, group_rows=split, **problem).verify(tiling)
        held = held_bytes(problem, tiling)
        assert verdict.legal
        assert (summed == 1).all()
        assert held == {memory: verdict.usage[memory].bytes for memory in held}
        assert all(size <= getattr(CHIP, memory) for memory, size in held.items())
        counts = f"items == {taken.total()} and waves == {max(taken.values())}"
        assert has(problem | {"group_rows": split}, tiling, counts)


def test_an_edited_tiling_that_misses_work_or_overflows_is_illegal():
    rng, faulty = random.Random(0), 0
    for _ in range(6):
        problem = small_problem(rng)
        space = tilesat.space("grouped-matmul", chip=CHIP, **problem)
        for tiling in space.sample(20, seed=0):
            field = rng.choice([name for name in space.fields if name != "iterateOrder"])
            tiling[field] = rng.choice([2 * tiling[field], max(tiling[field] // 2, 1)])
            summed, _ = replay(problem, tiling, [problem["m"]])
            if (summed != 1).any() or any(
                size > getattr(CHIP, name) for name, size in held_bytes(problem, tiling).items()
            ):
                faulty += 1
                assert not space.verify(tiling, repair=False).legal
    assert faulty >= 10


@pytest.mark.parametrize(("m", "groups"), [(2, 3), (17, 2), (35, 3), (50, 3), (49, 1)])
def test_the_most_blocks_are_those_of_the_worst_split(m, groups):
    splits = [split for split in itertools.product(range(m + 1), repeat=groups) if sum(split) == m]
    most = max(sum(len(pieces(range(rows), 16)) for rows in split) for split in splits)
    assert has({"m": m, "groups": groups, "n": 16, "k": 16}, {"baseM": 16}, f"blocks_m == {most}")


@pytest.mark.parametrize(("dtype", "dtype_b"), [("fp16", "int8"), ("bf16", "int8"), ("fp16", "int4"), ("bf16", "int4")])
def test_a_step_that_widens_weights_holds_its_queues(dtype, dtype_b):
    """Two narrow inputs and two 16-bit outputs. For bfloat16, there is also a 16-bit array of scratch."""
    space = tilesat.space(
        "grouped-matmul", groups=4, m=90, n=704, k=64, dtype=dtype, dtype_b=dtype_b, scale_b="channel"
    )

    def queues(step):
        narrow = np.packbits(np.zeros((step, int(dtype_b[-1])), bool))
        wide = [np.zeros(step, np.float16)] * (3 if dtype == "bf16" else 2)
        return sum(array.nbytes for array in [narrow, narrow, *wide, *[np.zeros(512, np.float16)] * 4])

    verdict = space.verify({"baseM": 96, "baseN": 256})
    step, ub = verdict.tiling["ubCalSize"], verdict.usage["ub"]
    assert queues(step) == ub.bytes <= ub.capacity < queues(step + 4096)


def test_a_vector_step_holds_the_kernels_queues():
    """With scales of tokens: two int32 inputs, two 16-bit outputs, and four fp32 arrays of scratch."""
    problem = {"dtype": "int8", "out_dtype": "bfloat16", "scale_a": "token", "scale_b": "channel"}
    space = tilesat.space("grouped-matmul", groups=4, m=900, n=700, k=64, **problem)

    def queues(t, step):
        arrays = [np.zeros(step, np.int32)] * 2 + [np.zeros(step, np.float16)] * 2 + [np.zeros(step, np.float32)] * 4
        arrays += [np.zeros(t["baseN"], np.float32), np.zeros(t["baseM"], np.float32)] * 2
        return sum(array.nbytes for array in arrays)

    for tiling in space.sample(10, seed=0):
        ub = space.verify(tiling).usage["ub"]
        assert queues(tiling, tiling["ubCalSize"]) == ub.bytes <= 196352 < queues(tiling, tiling["ubCalSize"] + 2048)

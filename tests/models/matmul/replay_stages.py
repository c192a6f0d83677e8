"""Runs a quantised product on numbers, tile by tile and piece by piece. It shares no formula with the model.

Like a kernel, it checks nothing. Under an unsuitable tiling it reads a wrong scale or skips data, and C is wrong.
"""

import itertools

import numpy as np

from tests.models.matmul.replay_serving import BITS, pieces, stored_bytes

K_OF_A_SCALE = {"mx": 32, "block": 128, "group": 128}


class Product:
    """Small whole numbers and scales that are powers of two, so that every sum is exact."""

    def __init__(self, p, seed):
        rng, (m, n, k) = np.random.default_rng(seed), (p[size] for size in "mnk")
        self.p, self.is_narrow = p, "dtype_b" in p
        self.a, self.b = rng.integers(-100, 100, (m, k)).astype(float), rng.integers(-8, 8, (k, n)).astype(float)
        self.span_a = K_OF_A_SCALE.get(p.get("scale_a"), k)
        self.span_b = p.get("group_size") or K_OF_A_SCALE.get(p["scale_b"], k)
        self.scale_a = 2.0 ** rng.integers(0, 4 if "scale_a" in p else 1, (m, len(pieces(range(k), self.span_a))))
        self.scale_b = 2.0 ** rng.integers(0, 4, (len(pieces(range(k), self.span_b)), n))
        self.bias = rng.integers(1, 9, n) * p.get("bias", False)
        depth = np.arange(k)
        a, b = self.a * self.scale_a[:, depth // self.span_a], self.b * self.scale_b[depth // self.span_b]
        self.c = a @ b + self.bias


def part(rows, columns):
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)


def cube(t, a, b, instruction):
    """Walks blocks, tiles and K. Yields each tile's rows, columns and sums."""
    for block in itertools.product(
        pieces(range(len(a)), t["singleCoreM"]), pieces(range(b.shape[1]), t["singleCoreN"])
    ):
        for i, j in itertools.product(pieces(block[0], t["baseM"]), pieces(block[1], t["baseN"])):
            depth = range(len(b))[: t["singleCoreK"]]
            yield i, j, sum(instruction(a[part(i, k)], b[part(k, j)], i, j, k) for k in pieces(depth, t["baseK"]))


def gathered(shape, tiles):
    c = np.zeros(shape)
    for i, j, values in tiles:
        c[part(i, j)] += values
    return c


def unscaled(a, b, *_):
    return a @ b


def converted(x, t):
    """A vector core copies whole 32-byte blocks, and finds a row's scales by its place in the piece."""
    p, wide = x.p, np.zeros_like(x.b)
    per_block, bits = 256 // BITS[p["dtype_b"]], BITS[p["dtype_b"]]
    rows, columns = t["vecK"], t["vecN"]
    copied = (rows - rows % per_block, columns) if p["trans_b"] else (rows, columns - columns % per_block)
    for k, j in itertools.product(pieces(range(p["k"]), rows), pieces(range(p["n"]), columns)):
        k, j = k[: copied[0]], j[: copied[1]]
        groups = [k.start // x.span_b + place // x.span_b for place in range(len(k))]
        wide[part(k, j)] = x.b[part(k, j)] * x.scale_b[np.ix_(np.array(groups, int), j)]
    half, single = np.zeros((rows, columns), np.float16), np.zeros((rows, columns), np.float32)
    scales = np.zeros((len(pieces(range(rows), p.get("group_size", rows))), columns), np.float16)
    narrow = np.packbits(np.zeros(rows * columns * bits, bool))
    ub = [narrow, half, half, half, scales, scales] + [single] * (p["dtype"] == "bfloat16")  # two halves go out
    return gathered(x.c.shape, cube(t, x.a, wide, unscaled)) + x.bias, ub


def expanded(x, t):
    """A becomes digits of B's type, stacked as rows. One instruction's sums get one row of scales."""
    p, radix = x.p, 2 ** BITS[x.p["dtype_b"]]
    terms = {("float16", "int8"): 2, ("int8", "int4"): 2, ("float16", "int4"): 3}[p["dtype"], p["dtype_b"]]
    rest, digits = x.a, []
    for _ in range(terms):
        digits.append((rest + radix // 2) % radix - radix // 2)
        rest = (rest - digits[-1]) / radix
    stacked = np.vstack(digits)
    tiles = cube(t, stacked, x.b, lambda a, b, i, j, k: a @ b * x.scale_b[k.start // x.span_b, j])
    parts = np.split(gathered((len(stacked), p["n"]), tiles), terms)
    return sum(rows * radix**place for place, rows in enumerate(parts)) + x.bias, None


def through_ub(x, t, is_950):
    """The vector cores scale each tile, a piece at a time."""
    tiles = []
    for i, j, sums in cube(t, x.a, x.b, unscaled):
        for rows, columns in itertools.product(
            pieces(range(len(i)), t["ubCalcM"]), pieces(range(len(j)), t["ubCalcN"])
        ):
            own_i, own_j = i[rows.start : rows.stop], j[columns.start : columns.stop]
            scaled = sums[part(rows, columns)] * x.scale_a[own_i] * x.scale_b[0, own_j]
            tiles.append((own_i, own_j, scaled + x.bias[own_j]))
    return gathered(x.c.shape, tiles), epilogue_queues(x.p, t, is_950)


def epilogue_queues(p, t, is_950):
    """The arrays for which the vendor's host code leaves room."""
    sums, result, floats = (np.zeros((t["ubCalcM"], t["ubCalcN"]), kind) for kind in (np.int32, np.float16, np.float32))
    narrow_row, row = np.zeros(t["ubCalcN"], np.float16), np.zeros(t["ubCalcN"], np.float32)
    tokens, broadcast = np.zeros(t["ubCalcM"] + 7, np.float32), np.zeros((t["baseM"], 8), np.float32)
    queues = [sums, result] * 2
    if is_950:
        return [*queues, tokens, tokens, row]
    queues += [narrow_row, narrow_row, row] * p["bias"]
    if p["epilogue"] == "tile":
        tile, all_tokens = np.zeros((t["baseM"], t["ubCalcN"]), np.float32), np.zeros(t["baseM"], np.float32)
        return [*queues, floats, tile, broadcast, all_tokens, row, row]
    queues += [floats] * 4  # two of scratch, and two of scales
    if "scale_a" in p:
        queues += [tokens, tokens, broadcast, floats]
    if "scale_a" in p or p["bias"]:
        queues.append(floats)  # the result, before its last step
    return queues + [floats] * p["bias"]


def with_mx_scales(x, t):
    """An input's scales are loaded with its values, when a load starts past those in L1."""

    def in_l1(step):
        held, window = np.zeros(x.p["k"]), range(0)
        for load in pieces(range(x.p["k"]), t[step] * t["baseK"]):
            window = window if load.start in window else range(load.start, load.start + t["scaleKL1"])
            held[load] = [depth in window for depth in load]
        return held

    held = in_l1("stepKa") * in_l1("stepKb")

    def instruction(a, b, i, j, k):
        pairs = k.start // 64 * 2 + np.arange(len(k)) // 32  # it starts at a pair of scales
        return (a * x.scale_a[np.ix_(i, pairs)] * held[k]) @ (b * x.scale_b[np.ix_(pairs, j)])

    return gathered(x.c.shape, cube(t, x.a, x.b, instruction)) + x.bias, None


def with_block_scales(x, t):
    """The vector cores scale each instruction's result. Each holds half of two results, and of their sum."""

    def instruction(a, b, i, j, k):
        return a @ b * x.scale_a[i, k.start // 128][:, None] * x.scale_b[k.start // 128, j]

    half = np.zeros((t["baseM"] // 2, t["baseN"]), np.float32)
    return gathered(x.c.shape, cube(t, x.a, x.b, instruction)) + x.bias, [half] * 3


def cube_queues(p, t):
    """The cube takes both inputs in one type."""
    p = p | {"dtype": p["dtype_b"] if p.get("dequant") == "expand" else p["dtype"]}
    a, b = stored_bytes(p, "a", t["baseM"], t["baseK"]), stored_bytes(p, "b", t["baseN"], t["baseK"])
    l1 = [a] * t["depthA1"] + [b] * t["depthB1"]
    if p["scale_b"] == "mx":
        l1 += [t["baseM"], t["baseN"]] * 2 * len(pieces(range(t["scaleKL1"]), 32))
    if p["scale_b"] == "channel" and "ubCalcM" not in t and "dtype_b" not in p:
        l1.append(np.zeros(t["baseN"], np.uint64).nbytes)
    sums = [1024] * len(pieces(range(t["baseM"]), 16)) * len(pieces(range(t["baseN"]), 16))
    return {"l0a": [a] * t["dbL0A"], "l0b": [b] * t["dbL0B"], "l0c": sums * t["dbL0C"], "l1": l1}


def replay(x, t, is_950):
    """C, and the bytes in each memory."""
    p = x.p
    if x.is_narrow:
        c, ub = (expanded if p["dequant"] == "expand" else converted)(x, t)
    elif p["scale_b"] in ("mx", "block"):
        c, ub = (with_mx_scales if p["scale_b"] == "mx" else with_block_scales)(x, t)
    elif "ubCalcM" in t:
        c, ub = through_ub(x, t, is_950)
    else:  # the fixpipe scales each column
        c, ub = gathered(x.c.shape, cube(t, x.a, x.b, unscaled)) * x.scale_b, None
    held = {memory: sum(slots) for memory, slots in cube_queues(p, t).items()}
    return c, held | ({"ub": sum(array.nbytes for array in ub)} if ub else {})

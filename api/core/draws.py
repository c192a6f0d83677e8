"""Draws different positions of a listing at random, in batches, and in memory that does not grow with their number."""

import math
import random
from collections.abc import Iterator

import numpy as np

BATCH = 2**18  # on a hard space, finding the rows of a batch costs as much as a count
_MOST_REMEMBERED = 2**17
_ROUNDS = 8
_MOST_SHUFFLED = 2**120  # the two digits of a position, and their sum, must fit 64 bits


def positions(count: int, n: int, seed: int | None) -> Iterator[np.ndarray]:
    """`n` different numbers below `count`, or all of them, in random order. There is always a first batch."""
    generator, wanted = random.Random(int(seed) if isinstance(seed, np.integer) else seed), min(n, count)
    if wanted > _MOST_REMEMBERED and count <= _MOST_SHUFFLED:
        yield from _shuffled(count, wanted, generator)
        return
    drawn = dict.fromkeys(generator.sample(range(count), wanted) if count < 2**62 else ())
    while len(drawn) < wanted:  # `random.sample` takes no range this long
        drawn[generator.randrange(count)] = None
    yield np.array(list(drawn), _type_for(count))


def _type_for(count: int) -> type:
    return np.int64 if count < 2**62 else object


def _shuffled(count: int, wanted: int, generator: random.Random) -> Iterator[np.ndarray]:
    """The start of a pseudorandom permutation. None of its numbers can repeat, so none has to be remembered.

    A Feistel network permutes the numbers of two digits in some base, and the few from `count` on are passed over.
    """
    base = math.isqrt(count - 1) + 1
    keys = [np.uint64(generator.getrandbits(64)) for _ in range(_ROUNDS)]
    for start in range(0, base**2, BATCH):
        high, low = np.divmod(np.arange(start, min(start + BATCH, base**2), dtype=np.uint64), np.uint64(base))
        for key in keys:
            high, low = low, (high + _mixed(low ^ key) % np.uint64(base)) % np.uint64(base)
        numbers: np.ndarray = high.astype(_type_for(count)) * base + low.astype(np.int64)
        batch = numbers[numbers < count][:wanted]
        wanted -= len(batch)
        yield batch
        if not wanted:
            return


def _mixed(words: np.ndarray) -> np.ndarray:
    """The last step of SplitMix64, after which every bit depends on every bit."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ words >> np.uint64(31))

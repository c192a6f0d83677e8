"""Joins a kernel, its arguments and the compilers of its chips. Every compile of a search goes through here."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilesat.models.ascend.units import is_950
from tilesat.models.blocks.triton.compiler import Compiler
from tilesat.models.blocks.triton.kernel import Kernel
from tilesat.models.blocks.triton.launch import Tiling
from tilesat.models.blocks.triton.outcomes import Outcome, on_all_chips, on_chip
from tilesat.models.blocks.triton.signature import Signature, work_out
from tilesat.schemas.chips import Chip, GpuLimits
from tilesat.schemas.errors import InputError


class Probe:
    """Making one runs the compiler only for a kernel with an autotuner, whose configs may fix some constexprs."""

    def __init__(self, compiler: Compiler, kernel: Kernel, given: Mapping[str, Any]) -> None:
        self.compiler, self._kernel, self._given = compiler, kernel, dict(given)
        self.others: Sequence[Compiler] = ()  # for the further chips on which a tiling must fit
        self.configs: list[dict[str, Any]] = []
        with contextlib.suppress(InputError):  # then their constexprs are asked for by name
            self.configs = compiler.configs(kernel)
        self.signature = self._work_out({})
        self._retyped: dict[str, str] = {}
        self._is_settled = False
        self._loading: dict[str, None] = {}

    @property
    def assumed(self) -> list[str]:
        """All that was assumed so far. Read it after compiling, which may correct a guessed type."""
        retyped = [f"{name}: {kind}, as our first guess does not compile" for name, kind in self._retyped.items()]
        return [*self.signature.assumed, *retyped, *self._loading]

    @property
    def chips(self) -> list[Any]:
        """The chips on which a tiling must fit."""
        return [compiler.chip for compiler in (self.compiler, *self.others)]

    @property
    def retries(self) -> bool:
        """Whether recent compilers answer an overflow on all these chips by compiling again without multibuffer."""
        return all(isinstance(chip, Chip) and not is_950(chip) for chip in self.chips)

    @property
    def capacities(self) -> dict[str, int]:
        """The bytes of each memory. Those of a further chip are named `MEMORY@chip`."""
        further = {f"{name}@{each.chip.name}": size for each in self.others for name, size in each.capacities.items()}
        return self.compiler.capacities | further

    def compile(
        self, tilings: Sequence[Tiling], *, measure: bool = False, seconds: float | None = None
    ) -> list[Outcome]:
        """The outcome of each tiling on all the chips. `seconds` limits one compile."""
        outcomes = self.compiler.compile(self.signature.launch, tilings, measure=measure, seconds=seconds)
        if not self._is_settled and outcomes and all(map(_is_type_error, outcomes)):
            self._is_settled = self._retype(tilings[0], outcomes[0].message, seconds)
            if self._is_settled:
                return self.compile(tilings, measure=measure, seconds=seconds)
        self._is_settled |= any(outcome.verdict in ("fits", "overflow") for outcome in outcomes)
        self._loading |= dict.fromkeys(note for outcome in outcomes for note in outcome.assumed)
        for other in self.others:
            still_open = [index for index, outcome in enumerate(outcomes) if outcome.fits]
            chosen = [tilings[index] for index in still_open]
            there = other.compile(self.signature.launch, chosen, measure=measure, seconds=seconds)
            for index, outcome in zip(still_open, there, strict=True):
                outcomes[index] = on_all_chips([outcomes[index], on_chip(outcome, other.chip.name)])
        return outcomes

    def _work_out(self, types: Mapping[str, str]) -> Signature:
        on_gpu = isinstance(self.compiler.chip, GpuLimits)
        return work_out(self._kernel, {**self._given, **types}, on_gpu=on_gpu, configs=self.configs)

    def _retype(self, tiling: Tiling, message: str, seconds: float | None) -> bool:
        for types in self._other_guesses(message):
            signature = self._work_out(types)
            (outcome,) = self.compiler.compile(signature.launch, [tiling], seconds=seconds)
            if outcome.verdict != "not judged" and not _is_type_error(outcome):
                self.signature, self._retyped = signature, types
                return True
        return False

    def _other_guesses(self, message: str) -> Iterator[dict[str, str]]:
        """Indices may have 32 bits. What `tl.exp` takes, or what meets an fp32 value, may have to be fp32."""
        guessed = self.signature.guessed_types
        indices = {name: "*i32" for name, kind in guessed.items() if kind == "*i64"}
        in_math = {name for terms in self.signature.uses.math_addresses for name in terms}
        narrow = [name for name, kind in guessed.items() if kind in ("*bf16", "*fp16")]
        wide = {name: "*fp32" for name in narrow if name in in_math}
        yield from filter(None, [indices, wide, indices and wide and indices | wide])
        if re.search(r"\b(bf|fp|b?float)16", message):
            yield from (wide | {name: "*fp32"} for name in narrow if name not in wide)


def _is_type_error(outcome: Outcome) -> bool:
    return outcome.verdict == "error" and not outcome.is_too_large

"""`Recipe`: a space as plain data, which another process can build again."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilesat.chips import ChipChoice
from tilesat.loading import OperatorChoice, instantiate, operator
from tilesat.spaces import Space


@dataclass(frozen=True)
class Recipe:
    op: OperatorChoice
    problem: Mapping[str, Any]
    chip: ChipChoice | None = None
    rules: str = "default"
    fix: Mapping[str, Any] = field(default_factory=dict)
    where: Sequence[str] | str = ()

    def space(self) -> Space:
        space = Space(instantiate(operator(self.op), self.problem, self.chip), self.rules)
        conditions = [self.where] if isinstance(self.where, str) else self.where
        return functools.reduce(Space.where, conditions, space.fix(**self.fix) if self.fix else space)

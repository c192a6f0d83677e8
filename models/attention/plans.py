"""A problem that states no layout may mean either: wide heads default to slots, yet many kernels keep L1 whole."""

from collections.abc import Mapping
from typing import Any

from tilesat.core.space import Space
from tilesat.models.attention import slots
from tilesat.models.attention.design import defaults_to_slots
from tilesat.schemas.names import fold
from tilesat.schemas.results import Verdict
from tilesat.solver import DEFAULT_SECONDS

_WHOLE = {"l1": "whole", "accumulator": "ub"}
_NOTE = "The tiling names no slots, so it was verified with the plan l1=whole and accumulator=ub."


class AttentionSpace(Space):
    """Lets a tiling settle the layout that its problem left out."""

    def verify(self, tiling: Mapping[str, Any], *, time_limit: float = DEFAULT_SECONDS, repair: bool = True) -> Verdict:
        """A tiling that names no slot is first tried with a whole L1. The verdict's problem shows if that held."""
        p = self.instance.problem
        is_open = defaults_to_slots(p, self.instance.chip) and not p.plan.l1 and not p.plan.accumulator
        if is_open and set(map(fold, slots.FIELDS)).isdisjoint(fold(str(name)) for name in tiling):
            whole: dict[str, Any] = {"plan": p.plan.model_dump() | _WHOLE}
            verdict = self.varied(whole).verify(tiling, time_limit=time_limit, repair=False)
            if verdict.legal:
                return verdict.model_copy(update={"notes": [*verdict.notes, _NOTE]})
        return super().verify(tiling, time_limit=time_limit, repair=repair)

"""A kernel's memory as formulas, for what no compile can confirm: counting, listing, and a machine with no compiler."""

from collections.abc import Callable

from tilesat.models.blocks.triton import search
from tilesat.models.blocks.triton.evidence import Cut
from tilesat.models.blocks.triton.formulas import Formula
from tilesat.models.blocks.triton.launch import MULTIBUFFER
from tilesat.models.blocks.triton.tilings import Codes, Tilings, outside
from tilesat.schemas.errors import LimitError
from tilesat.schemas.results import Violation
from tilesat.schemas.text import words
from tilesat.solver.expr.expression import Expr, all_of, implies
from tilesat.solver.model import HARDWARE, Rule


class Fitted:
    """`formulas` pairs each setting of the options with the bytes that each memory needs under it."""

    def __init__(self, tilings: Tilings, why_none: Callable[[], list[Violation]]) -> None:
        self.tilings = tilings
        self.formulas: list[tuple[Codes, dict[str, Formula]]] = []
        self.capacities: dict[str, int] = {}
        best = tilings.best()
        if best is None:
            if not tilings.is_proved(None):
                raise LimitError(f"not judged: {'; '.join(reason.message for reason in why_none())}")
            return
        for setting in tilings.settings():
            evidence = tilings.evidence(setting)
            around = max(evidence.confirmed, key=search.tile_size, default=tilings.blocks_of(best.tiling))
            search.survey(evidence, around)
            self.formulas.append((setting, self._formulas_of(setting)))
            self.capacities |= evidence.capacities

    def _formulas_of(self, setting: Codes) -> dict[str, Formula]:
        """Where the compiler gave no figure with double buffering, every buffer is taken to be held twice."""
        formulas = self.tilings.evidence(setting).formulas()
        if setting.get(MULTIBUFFER):
            single = self.tilings.evidence(setting).formulas(doubled=False)
            formulas = {memory: formula.plus(formula) for memory, formula in single.items()} | formulas
        return {memory: formula for memory, formula in formulas.items() if formula.terms}

    def unexplained_cuts(self) -> list[Cut]:
        """What the compiles ruled out and the formulas do not. They grow with each block, so a cut's corner decides."""
        return [cut for cut in self.tilings.cuts() if self._allows({**cut.at_least, **cut.equal})]

    def _allows(self, tiling: Codes) -> bool:
        own = next((formulas for setting, formulas in self.formulas if setting.items() <= tiling.items()), {})
        return all(formula.at(tiling) <= self.capacities[memory] for memory, formula in own.items())

    def rules(self) -> list[Rule]:
        """Each formula is within its capacity, and no tiling is among those that a compile ruled out."""
        rules = [outside(cut) for cut in self.tilings.cuts()]
        blocks = {name: Expr.named(name) for name in self.tilings.values}
        for setting, formulas in self.formulas:
            is_set = all_of(Expr.named(name) == code for name, code in setting.items())
            for memory, formula in formulas.items():
                fits = formula.at(blocks) <= self.capacities[memory]
                rules.append(Rule(memory, implies(is_set, fits), HARDWARE))
        return rules

    def notes(self) -> list[str]:
        """The formulas in words."""
        notes = []
        for setting, formulas in self.formulas:
            shown = {name: bool(code) if name == MULTIBUFFER else code for name, code in setting.items()}
            for memory, formula in formulas.items():
                about = "" if formula.is_exact else "about "
                notes.append(f"With {words(shown)}, {memory.upper()} needs {about}{formula} bytes.")
        return notes

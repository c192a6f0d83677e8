"""What `describe` returns."""

from tilesat.schemas.results import Result

Entry = dict[str, str]
CODE_COLUMNS = frozenset({"values", "bytes", "condition", "formula"})


class Description(Result):
    """An operator, with the numbers of one problem. Each list is a table, and each entry a row."""

    op: str
    doc: str
    chip: str
    example: str
    outputs: list[str]
    rule_sets: list[str]
    notes: list[str]
    problem: list[Entry]
    fields: list[Entry]
    buffers: list[Entry]
    rules: list[Entry]
    cost: list[Entry]
    formulas: list[Entry]

    @property
    def tables(self) -> dict[str, list[Entry]]:
        titled = {"Problem": self.problem, "Tiling": self.fields, "Buffers": self.buffers, "Rules": self.rules}
        return {title: rows for title, rows in (titled | {"Cost": self.cost, "Names": self.formulas}).items() if rows}

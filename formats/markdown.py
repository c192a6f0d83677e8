"""Writes an operator's description as its page in the manual."""

import html

from tilesat.schemas.descriptions import CODE_COLUMNS, Description


def operator_page(description: Description) -> str:
    d = description
    lines = [f"# {d.op}", "", d.doc, ""]
    lines += [
        f"The numbers below are for `{d.example}` on {d.chip}. `tilesat describe {d.op}` prints them for any problem."
    ]
    lines += ["", f"- Rule sets: {_names(d.rule_sets)}."]
    lines += [f"- `solve --emit` prints: {_names(d.outputs)}."] if d.outputs else []
    lines += [f"- {note}" for note in d.notes]
    for title, rows in d.tables.items():
        lines += ["", f"## {title}", "", f"| {' | '.join(rows[0])} |", "|---" * len(rows[0]) + "|"]
        lines += [f"| {' | '.join(_cell(column, text) for column, text in row.items())} |" for row in rows]
    return "\n".join(lines) + "\n"


def _names(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _cell(column: str, text: str) -> str:
    return (f"`{text}`" if column in CODE_COLUMNS else html.escape(text, quote=False)).replace("|", "\\|")

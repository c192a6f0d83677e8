"""Lays out a table in columns, without borders."""

import os
import shutil
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import typer
from rich.cells import cell_len

_GAP = "  "
_WIDTH_IN_A_FILE = 160


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def print_columns(header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int]) -> None:
    """Prints a table, with the columns in `right` aligned right.

    Most tables need only padding. rich takes longer to import than a solve does, so it gets only those that must fold.
    """
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_FILE
    lines = [[Cell(title) for title in header], *rows]
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
    is_too_wide = sum(widths) + len(_GAP) * (len(widths) - 1) > room
    if is_too_wide or not all(cell.text.isprintable() for line in lines for cell in line):
        _print_folded(header, rows, right, room)
        return
    for number, line in enumerate(lines):
        padded = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            text, padding = _styled(cell, is_bold=number == 0), " " * (width - cell_len(cell.text))
            padded.append(padding + text if column in right else text + padding)
        print(_GAP.join(padded).rstrip())


def _styled(cell: Cell, *, is_bold: bool) -> str:
    shows_styles = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    has_style = is_bold or cell.colour
    return typer.style(cell.text, fg=cell.colour, bold=is_bold) if shows_styles and has_style else cell.text


def _print_folded(header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int], room: int) -> None:
    """Users' text is never read as markup."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(Text(title), justify="right" if column in right else "left", overflow="fold")
        for column, title in enumerate(header)
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(Text(cell.text, cell.colour or "") for cell in row))
    Console(width=room).print(table)

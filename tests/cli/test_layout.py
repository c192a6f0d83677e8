import contextlib
import io
import os
import pty
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilesat.cli import layout
from tilesat.cli.layout import Cell, print_columns

WORDS = st.lists(st.text("ab[]/1,█合é", min_size=1, max_size=8), max_size=2).map(" ".join)


def printed(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        function(*arguments)
    return [line.rstrip() for line in out.getvalue().splitlines()]


@given(st.integers(1, 5).flatmap(lambda n: st.lists(st.tuples(*[WORDS] * n), min_size=1, max_size=4)), st.data())
def test_padding_gives_the_table_that_rich_would(lines, data):
    header, *rest = lines
    rows = [[Cell(text) for text in row] for row in (*rest, ["x"] * len(header))]
    right = data.draw(st.sets(st.integers(0, len(header) - 1)))
    assert printed(print_columns, header, rows, right) == printed(layout._print_folded, header, rows, right, 160)


def test_a_wide_table_is_folded_and_loses_nothing():
    lines = printed(print_columns, ["name", "text"], [[Cell("a"), Cell("x" * 400)]], ())
    assert max(map(len, lines)) == 160
    assert "".join(lines[1:]).count("x") == 400


@pytest.mark.parametrize(
    ("variables", "is_styled"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_a_terminal_gets_colours_unless_it_asks_for_none(variables, is_styled):
    script = "from tilesat.cli.layout import *; print_columns(['use'], [[Cell('full', 'red')]], ())"
    reader, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": "", "TERM": "xterm"} | variables
    subprocess.run([sys.executable, "-c", script], stdout=terminal, env=environment, check=True)
    shown = os.read(reader, 1000)
    os.close(reader)
    os.close(terminal)
    assert b"full" in shown
    assert (b"\x1b[31m" in shown) == is_styled

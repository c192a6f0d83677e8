"""A batch's bookkeeping: the input's rows, its distinct problems, and where each one's result is in the results file.

It is a temporary SQLite database, not dicts, because SQLite spills to disk: a batch then needs as much memory for
100,000 rows as for 100.

A *key* and a *question* are those of `Depends`. A *position* is where a result's line starts in the results file.
"""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

from tilesat.schemas.batch import BatchRow, Depends
from tilesat.schemas.terms import Status

_TABLES = """
-- Each row of the input, in order. A bad row has a failure and no key.
CREATE TABLE rows (stamp TEXT, key TEXT, failure TEXT);
-- Each distinct problem, with the cells of its first row.
CREATE TABLE jobs (key TEXT UNIQUE, cells TEXT, is_done INTEGER DEFAULT 0);
-- The result that now answers each key, or its failure. It stands for any time limit up to `time_limit`.
CREATE TABLE results (key TEXT PRIMARY KEY, position INTEGER, model TEXT, time_limit REAL, failure TEXT);
-- Every line of the results file, replaced ones too.
CREATE TABLE lines (position INTEGER PRIMARY KEY, key TEXT, question TEXT, model TEXT, strength INTEGER);
CREATE INDEX lines_by_question ON lines (question, model);
-- The input's problems by their required fields alone.
CREATE TABLE subjects (subject TEXT PRIMARY KEY);
"""
# A proved result is stronger than a tiling without a proof, which is stronger than nothing.
_STRENGTH: dict[str, int] = {Status.OPTIMAL: 2, Status.INFEASIBLE: 2, Status.FEASIBLE: 1}
# The lines that answer the input's problems.
_ANSWERS = "SELECT lines.* FROM jobs JOIN results USING (key) JOIN lines USING (position)"


class Ledger:
    """The books of one run. Enter the input first, then the old results, then the new ones."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, which is deleted on closing
        self._database.executescript(_TABLES)
        self._required: dict[str, list[str]] = {}  # each operator's required fields

    def close(self) -> None:
        """Deletes the database."""
        self._database.close()

    def job_count(self) -> int:
        """How many distinct problems the input has."""
        return self._count("jobs")

    def result_count(self) -> int:
        """How many keys have a result."""
        return self._count("results")

    def _count(self, table: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def add_row(self, stamp: Mapping[str, Any], key: str, cells: Mapping[str, Any]) -> None:
        """Enters a row of the input. Its `stamp` has what is its own: its number, name, count, notes and place."""
        self._database.execute("INSERT INTO rows VALUES (?, ?, NULL)", (json.dumps(stamp), key))
        self._database.execute(
            "INSERT OR IGNORE INTO jobs (key, cells) VALUES (?, ?)", (key, json.dumps(cells, default=_plain))
        )

    def add_bad_row(self, stamp: Mapping[str, Any], failure: BatchRow) -> None:
        """Enters a row of the input that is no problem."""
        self._database.execute("INSERT INTO rows VALUES (?, NULL, ?)", (json.dumps(stamp), failure.model_dump_json()))

    def add_subject(self, op: str, required: Mapping[str, Any]) -> None:
        """Enters a problem by its required fields alone, which mean the same in every version."""
        self._required[op] = list(required)
        self._database.execute("INSERT OR IGNORE INTO subjects VALUES (?)", (json.dumps([op, *required.values()]),))

    def has_subject(self, row: BatchRow) -> bool:
        """Whether an old result is about one of the input's problems, on any chip."""
        values = [row.problem.get(name) for name in self._required.get(row.op, [])]
        found = self._database.execute("SELECT 1 FROM subjects WHERE subject = ?", (json.dumps([row.op, *values]),))
        return found.fetchone() is not None

    def add_result(self, key: str, position: int, row: BatchRow) -> None:
        """Enters a line of the results file. One that the time limit cut short stands only up to that limit."""
        assert row.depends is not None
        model = row.depends.model
        time_limit = math.inf
        if row.status in (Status.FEASIBLE, Status.UNKNOWN) and row.depends.time_limit:
            time_limit = row.depends.time_limit
        self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?, NULL)", (key, position, model, time_limit))
        line = (position, key, row.depends.question, model, _STRENGTH.get(row.status, 0))
        self._database.execute("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", line)

    def add_failure(self, key: str, failure: BatchRow) -> None:
        """Enters a problem that could not be solved."""
        self._database.execute("REPLACE INTO results (key, failure) VALUES (?, ?)", (key, failure.model_dump_json()))

    def known_model(self, depends: Depends) -> str:
        """The model's digest in this problem's earlier result, if one may stand, and else an empty string."""
        query = "SELECT model FROM results WHERE key = ? AND time_limit >= ?"
        found = self._database.execute(query, (depends.key, depends.time_limit or math.inf)).fetchone()
        return str(found[0]) if found else ""

    def prefer_stronger(self) -> int:
        """Where the same model gave an older, stronger result, lets that one answer. Returns how often."""
        self._database.execute(f"""
            CREATE TABLE stronger AS
            SELECT old.position, new.key, max(old.strength)
            FROM ({_ANSWERS}) AS new JOIN lines AS old USING (question, model)
            WHERE old.strength > new.strength
            GROUP BY new.key
        """)
        stronger = self._database.execute("SELECT position, key FROM stronger")
        self._database.executemany("UPDATE results SET position = ? WHERE key = ?", stronger)
        return self._count("stronger")

    def unreplaced(self) -> Iterator[int]:
        """The positions of the results that would be lost: they answer no row, and nothing as strong replaced them."""
        self._database.executescript(f"CREATE TABLE answers AS {_ANSWERS}; CREATE INDEX asked ON answers (question)")
        query = """
            SELECT position FROM lines AS line WHERE NOT EXISTS (
                SELECT 1 FROM answers AS answer WHERE answer.question = line.question AND (
                    -- The line is the answer, or the answer has replaced it.
                    answer.key = line.key AND answer.strength >= line.strength
                    -- The line lost to an older, stronger result of the same model.
                    OR answer.model = line.model AND answer.strength > line.strength AND answer.position < line.position
                )
            )
        """
        return (position for (position,) in self._database.execute(query))

    def jobs(self) -> Iterator[dict[str, Any]]:
        """The first row's cells of each distinct problem that is not done. Those with no result yet come first."""
        query = """
            SELECT cells FROM jobs LEFT JOIN results USING (key) WHERE NOT is_done
            ORDER BY position IS NOT NULL, jobs.rowid
        """
        return (json.loads(cells) for (cells,) in self._database.execute(query))

    def mark_done(self, key: str) -> None:
        """Says that this run has dealt with a problem."""
        self._database.execute("UPDATE jobs SET is_done = 1 WHERE key = ?", (key,))

    def rows(self) -> Iterator[tuple[dict[str, Any], int | BatchRow]]:
        """Each input row's stamp, and the position of its result or else its failure."""
        query = """
            SELECT stamp, position, coalesce(rows.failure, results.failure)
            FROM rows LEFT JOIN results USING (key) ORDER BY rows.rowid
        """
        for stamp, position, failure in self._database.execute(query):
            yield json.loads(stamp), BatchRow.model_validate_json(failure) if failure else position


def _plain(value: Any) -> Any:
    """What JSON can hold of a cell from Python, such as a numpy number."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)

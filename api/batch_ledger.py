"""A batch's bookkeeping. It lives in a temporary database, so memory does not grow with the rows."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

from tilesat.schemas.batch import BatchRow, Depends
from tilesat.schemas.results import Status

_TABLES = """
CREATE TABLE rows (heading TEXT, key TEXT, failure TEXT);
CREATE TABLE jobs (key TEXT UNIQUE, cells TEXT);
CREATE TABLE results (key TEXT PRIMARY KEY, position INTEGER, model TEXT, time_limit REAL, failure TEXT);
"""


class Ledger:
    """The input's rows, its distinct problems, and where in the results file each one's answer is."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)

    def close(self) -> None:
        self._database.close()

    def size(self, table: str) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def add_row(self, heading: Mapping[str, Any], key: str, cells: Mapping[str, Any]) -> None:
        self._database.execute("INSERT INTO rows VALUES (?, ?, NULL)", (json.dumps(heading), key))
        self._database.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (key, json.dumps(cells, default=_plain)))

    def add_bad_row(self, heading: Mapping[str, Any], failure: BatchRow) -> None:
        self._database.execute("INSERT INTO rows VALUES (?, NULL, ?)", (json.dumps(heading), failure.model_dump_json()))

    def add_result(self, key: str, position: int, row: BatchRow) -> None:
        """A result that the time limit cut short stands only until a run brings a longer one."""
        limit = row.depends and row.status in (Status.FEASIBLE, Status.UNKNOWN) and row.depends.time_limit
        entry = (key, position, row.depends.model if row.depends else "", limit or math.inf)
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, NULL)", entry)

    def add_failure(self, key: str, failure: BatchRow) -> None:
        self._database.execute("REPLACE INTO results (key, failure) VALUES (?, ?)", (key, failure.model_dump_json()))

    def known_model(self, depends: Depends) -> str:
        """The model's digest in the earlier result of this question, if one may stand."""
        query = "SELECT model FROM results WHERE key = ? AND time_limit >= ?"
        found = self._database.execute(query, (depends.key, depends.time_limit or math.inf)).fetchone()
        return str(found[0]) if found else ""

    def jobs(self) -> Iterator[dict[str, Any]]:
        """The cells of each distinct problem's first row. Those that have no result yet come first."""
        query = "SELECT cells FROM jobs LEFT JOIN results USING (key) ORDER BY position IS NOT NULL, jobs.rowid"
        return (json.loads(cells) for (cells,) in self._database.execute(query))

    def rows(self) -> Iterator[tuple[dict[str, Any], int | BatchRow]]:
        """Each row's heading, and the position of its result or else its failure."""
        query = """
            SELECT heading, position, coalesce(rows.failure, results.failure)
            FROM rows LEFT JOIN results USING (key) ORDER BY rows.rowid
        """
        for heading, position, failure in self._database.execute(query):
            yield json.loads(heading), BatchRow.model_validate_json(failure) if failure else position


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)

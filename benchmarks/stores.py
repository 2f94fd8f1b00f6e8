"""A tracking store with thousands of runs, made in seconds."""

import sqlite3
import uuid
from contextlib import closing

from fewseg.platform.tracking import store


def copy_run(run_id: str, copies: int) -> None:
    """Fill the store with copies of a run's record."""
    with closing(sqlite3.connect(store.database())) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        database.execute("CREATE TEMPORARY TABLE copies (id)")
        database.executemany("INSERT INTO copies VALUES (?)", sorted([uuid.uuid4().hex] for _ in range(copies)))
        for table in ("runs", "tags", "params", "latest_metrics"):
            columns = [column[0] for column in database.execute(f"SELECT * FROM {table}").description]
            values = ", ".join("id" if column == "run_uuid" else column for column in columns)
            query = f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN {table} WHERE run_uuid = ?"
            database.execute(query, [run_id])

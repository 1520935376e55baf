"""Runs one query several times in one of the peers, and prints each run's milliseconds on a line.

Usage: peer.py ENGINE FOLDER RUNS SQL. Starting the engine and registering the tables are not timed.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

Runner = Callable[[str], object]


def datafusion_on_parquet(folder: Path) -> Runner:
    import datafusion

    context = datafusion.SessionContext()
    for path in folder.glob("parquet/*.parquet"):
        context.register_parquet(path.stem, str(path))
    return lambda sql: context.sql(sql).to_arrow_table()


def duckdb_on_parquet(folder: Path) -> Runner:
    import duckdb

    connection = duckdb.connect()
    for path in folder.glob("parquet/*.parquet"):
        connection.read_parquet(str(path)).create_view(path.stem)
    return lambda sql: connection.sql(sql).to_arrow_table()


def duckdb_on_its_storage(folder: Path) -> Runner:
    import duckdb

    connection = duckdb.connect(folder / "duckdb/data.db", read_only=True)
    return lambda sql: connection.sql(sql).to_arrow_table()


ENGINES = {"datafusion": datafusion_on_parquet, "duckdb": duckdb_on_parquet, "duckdb-storage": duckdb_on_its_storage}


def main() -> None:
    # Imported here so that no timed run pays for it.
    import pyarrow  # noqa: F401

    engine, folder, runs, sql = sys.argv[1:]
    run = ENGINES[engine](Path(folder))
    for _ in range(int(runs)):
        start = time.perf_counter()
        run(sql)
        print(1000 * (time.perf_counter() - start))


if __name__ == "__main__":
    main()

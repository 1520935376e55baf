"""Times queries over a wide, string-heavy web log in Mayfly and in DuckDB on Parquet, and checks Mayfly's answers."""

import argparse
import sys
from pathlib import Path

import duckdb
from oracle import Oracle
from race import race_duckdb_on_parquet
from rig import HERE, choose, make, parse, queries_in

ROWS_AT_SCALE_1 = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help="their names in bench/weblog/ (default: all)")
    arguments = parse(parser)
    queries = choose(queries_in(HERE / "weblog"), arguments.queries)

    folder, rows = arguments.data / f"weblog{arguments.scale:g}", round(arguments.scale * ROWS_AT_SCALE_1)
    make(folder / "parquet", lambda place: generate(place, rows))
    passed = race_duckdb_on_parquet(arguments, folder, f"{rows:,} hits", queries, Oracle(folder / "parquet"))
    sys.exit(0 if passed else 1)


def generate(folder: Path, rows: int) -> None:
    with duckdb.connect() as connection:
        connection.execute(f"CREATE MACRO total() AS {rows}::BIGINT;" + (HERE / "weblog.sql").read_text())
        connection.view("hits").write_parquet(str(folder / "hits.parquet"))


if __name__ == "__main__":
    main()

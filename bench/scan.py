"""Times scan-and-aggregate queries over TPC-H's lineitem beside DataFusion and DuckDB, and checks the answers."""

import argparse
import sys
from pathlib import Path

from oracle import Oracle
from race import Race
from rig import HERE, generate, load_mayfly, make, parse, queries_in, statement, verdict
from tables import load_duckdb

# How many times as fast as DataFusion, in the geometric mean.
WARM_TARGET = 8.0
NEW_TARGET = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", type=Path, help="files of one query each (default: bench/queries/*.sql)")
    arguments = parse(parser)
    queries = {path.stem: statement(path) for path in arguments.queries} or queries_in(HERE / "queries")

    folder = arguments.data / f"sf{arguments.scale:g}"
    parquet, schema = folder / "parquet", (HERE / "lineitem.sql").read_text()
    make(parquet, lambda place: generate(place, "parquet", arguments.scale))
    make(folder / "duckdb", lambda place: load_duckdb(place / "data.db", parquet))
    make(folder / "warehouse", lambda place: load_mayfly(arguments.mayfly, place, schema, parquet), arguments.reload)

    race = Race(arguments, folder, ["datafusion", "duckdb", "duckdb-storage"])
    race.run(queries, Oracle(parquet))
    warm, new = race.report(f"lineitem at scale {arguments.scale:g}")
    met = [
        verdict("Warm, Mayfly / DataFusion", warm.ratio("datafusion"), 1 / WARM_TARGET),
        verdict("In a new process, Mayfly / DataFusion", new.ratio("datafusion"), 1 / NEW_TARGET),
    ]
    sys.exit(0 if all(met) and not race.problems else 1)


if __name__ == "__main__":
    main()

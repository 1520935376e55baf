"""Checks Mayfly's answers to the 99 queries of TPC-DS against DuckDB's, in one task and fanned out, or times them.

Mayfly runs each query as it is written.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb
from oracle import Oracle
from race import NO_RESULT_CACHE, race_duckdb_on_parquet
from rig import Failed, choose, load_mayfly, make, mayfly_command, measure, output, parse, published_queries
from tables import schema_of, tables

# For the check each table is loaded in parts, so that even a small one can be scanned by several tasks.
PARTS = 3

QUOTIENT_PLACES: dict[str, list[int | None]] = {
    "4": [13, 13, 13, 4, 4, 4, 4],
    "17": [None] * 3,
    "21": [17, 5, 5],
    "34": [14],
    "39": [None] * 2,
    "49": [16] * 6,
    "61": [16],
    "73": [14],
    "75": [18],
    "78": [17],
    "83": [17, 13, 17, 13, 17, 13, 4],
    "90": [16],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help="their numbers (default: all)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fanout", nargs="+", default=["1", "5"], help="the settings to try (default: 1 5)")
    mode.add_argument("--time", action="store_true", help="time them beside DuckDB on Parquet, with default settings")
    arguments = parse(parser, scale=1)
    queries = choose(published_queries("tpcds", 99), arguments.queries)

    folder = arguments.data / f"tpcds{arguments.scale:g}"
    parquet = folder / "parquet"
    make(parquet, lambda place: generate(place, arguments.scale))
    oracle = Oracle(parquet, QUOTIENT_PLACES)
    if arguments.time:
        passed = race_duckdb_on_parquet(arguments, folder, f"TPC-DS at scale {arguments.scale:g}", queries, oracle)
    else:
        warehouse = folder / "warehouse-in-parts"
        make(warehouse, lambda place: load_in_parts(arguments.mayfly, place, parquet), arguments.reload)
        passed = check(arguments, warehouse, queries, oracle)
    sys.exit(0 if passed else 1)


def check(arguments: argparse.Namespace, warehouse: Path, queries: dict[str, str], oracle: Oracle) -> bool:
    failed, empty = 0, 0
    print("query  fanout  waves  tasks        ms   rows  answer")
    for number, sql in queries.items():
        expected = oracle.expect(number, sql)
        empty += not expected.rows
        for fanout in arguments.fanout:
            command = mayfly_command(arguments.mayfly, warehouse, f"{NO_RESULT_CACHE}SET fanout TO {fanout}; {sql}")
            try:
                result = json.loads(measure(command, arguments.timeout).output.split("\n")[-1])
                rows, stats = result["rows"], result["stats"]
                figures = f"{stats['waves']:>5}  {stats['tasks']:>5}  {stats['elapsed_ms']:>8.0f}  {len(rows):>5}"
                problem = oracle.difference(expected, result)
                if fanout != "1" and stats["tasks"] == 1:
                    problem = problem or "it did not fan out"
            except Failed as failure:
                figures, problem = " " * 29, str(failure)
            failed += problem is not None
            print(f"{number:>5}  {fanout:>6}  {figures}  {problem or 'same'}", flush=True)
    runs = len(queries) * len(arguments.fanout)
    print(f"{runs - failed} passed, {failed} failed; {empty} of the queries have no rows at this scale")
    return not failed


def generate(folder: Path, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpcgen-cli")
    output([generator, "tpcds", "parquet", f"--scale-factor={scale:g}", f"--output-dir={folder}"])
    (folder / "dbgen_version.parquet").unlink()


def load_in_parts(mayfly: Path, warehouse: Path, parquet: Path) -> None:
    with duckdb.connect() as connection, tempfile.TemporaryDirectory(dir=parquet.parent) as parts:
        for name, table in tables(connection, parquet).items():
            for part in range(PARTS):
                rows = table.filter(f"hash({table.columns[0]}) % {PARTS} = {part}")
                rows.write_parquet(f"{parts}/{name}.{part}.parquet")
        load_mayfly(mayfly, warehouse, schema_of(parquet), Path(parts))


if __name__ == "__main__":
    main()

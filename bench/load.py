"""Times loading: TPC-H's lineitem from CSV and Parquet beside DuckDB, and a day's events merged into their history.

Each load is a new process on an empty database, timed from its start to its end.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

import duckdb
from rig import HERE, Command, Run, generate, literal, make, mayfly_command, measure, output, parse, read_through

MEMORY_TARGET_MB = 2000
MERGE_TARGET_S = 120
# The options of COPY, in Mayfly and in DuckDB.
FORMATS = {"csv": ("CSV IGNOREHEADER 1", "(FORMAT csv, HEADER)"), "parquet": ("FORMAT AS PARQUET", "(FORMAT parquet)")}
DUCKDB = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2]).close()"
LINEITEM_TOTALS = """SELECT count(*), sum(l_orderkey), sum(l_extendedprice), sum(l_tax), max(l_receiptdate),
    count(DISTINCT l_shipmode), sum(length(rtrim(l_comment, ' '))) FROM lineitem"""
HISTORY_TOTALS = "SELECT count(*), sum(events), sum(amount), sum(user_id * events), max(last_seen) FROM history"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*FORMATS, "events"])
    arguments = parse(parser, keeps_warehouse=False)
    folder = arguments.data / f"sf{arguments.scale:g}"
    print(f"Scale {arguments.scale:g}, {os.cpu_count()} cores")
    met = []
    for kind in [arguments.only] if arguments.only else [*FORMATS, "events"]:
        scratch = folder / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        if kind == "events":
            met.append(merge_events(arguments, folder, scratch))
        else:
            met.append(load_lineitem(arguments, folder, scratch, kind))
        shutil.rmtree(scratch)
    print(f"The targets are {'met' if all(met) else 'NOT met'}.")
    sys.exit(0 if all(met) else 1)


def load_lineitem(arguments: argparse.Namespace, folder: Path, scratch: Path, kind: str) -> bool:
    mayfly, scale = arguments.mayfly, arguments.scale
    make(folder / kind, lambda place: generate(place, kind, scale))
    read_through(folder / kind)
    copy = (HERE / "lineitem.sql").read_text() + f"COPY lineitem FROM {literal(f'{folder}/{kind}/lineitem.{kind}')} "
    warehouse, database = scratch / "warehouse", scratch / "data.db"
    ours = measure_synced(mayfly_command(mayfly, warehouse, copy + FORMATS[kind][0]), arguments.timeout)
    theirs = measure_synced([sys.executable, "-c", DUCKDB, database, copy + FORMATS[kind][1]], arguments.timeout)
    with duckdb.connect(database) as connection:
        check(mayfly, warehouse, connection, LINEITEM_TOTALS)
    print(f"lineitem from {kind}: Mayfly {describe(ours)}; DuckDB {describe(theirs)}")
    return ours.seconds <= theirs.seconds and ours.peak_mb <= MEMORY_TARGET_MB


def merge_events(arguments: argparse.Namespace, folder: Path, scratch: Path) -> bool:
    mayfly, scale = arguments.mayfly, arguments.scale
    data, warehouse, users = folder / "events", scratch / "warehouse", round(scale * 100_000)
    make(data, lambda place: generate_events(place, users))
    create, merge = (HERE / "events.sql").read_text().replace("'events/", literal(f"{data}/")[:-1]).split("BEGIN;")
    output(mayfly_command(mayfly, warehouse, create))
    read_through(data)
    ours = measure_synced(mayfly_command(mayfly, warehouse, f"BEGIN;{merge}"), arguments.timeout)
    with duckdb.connect() as connection:
        connection.read_parquet(str(data / "history.parquet")).create_view("old")
        connection.read_json(str(data / "events.json")).create_view("new")
        # The rows of the history that no event meets, and then the others, summed with their events.
        connection.execute(
            """CREATE TABLE daily AS SELECT occurred_at::date AS day, user_id, count(*) AS events,
                sum(amount::decimal(18, 2)) AS amount, max(occurred_at::timestamp) AS last_seen FROM new GROUP BY ALL;
            CREATE VIEW history AS FROM old ANTI JOIN daily USING (day, user_id) UNION ALL
                SELECT day, user_id, sum(events), sum(amount), max(last_seen)
                FROM (FROM old SEMI JOIN daily USING (day, user_id) UNION ALL FROM daily) GROUP BY ALL"""
        )
        check(mayfly, warehouse, connection, HISTORY_TOTALS)
    steps = [json.loads(line) for line in ours.output.splitlines()]
    times = ", ".join(f"{step['tag']} {step['stats']['elapsed_ms'] / 1000:.1f} s" for step in steps)
    print(f"{users * 10:,} events into {users * 100:,} rows: {describe(ours)} ({times})")
    return ours.seconds <= MERGE_TARGET_S


def generate_events(folder: Path, users: int) -> None:
    """A row for each user on each of 100 days. Half of the events are of the next day, the rest late, of any day."""
    duckdb.execute(
        f"""COPY (SELECT date '2031-01-01' + (i // {users})::int AS day, i % {users} AS user_id,
                (1 + hash(i) % 9)::bigint AS events, (hash(i, 1) % 99999 / 100)::decimal(18, 2) AS amount,
                day + to_seconds(hash(i, 2) % 86400) AS last_seen FROM range({users * 100}) r(i))
            TO {literal(f"{folder}/history.parquet")};
        COPY (SELECT i AS event_id, hash(i, 3) % {users} AS user_id, ['view', 'click', 'order'][1 + i % 3] AS kind,
                timestamp '2031-01-01' + to_days(if(i % 2 = 0, 100, hash(i, 4) % 100)::int)
                    + to_seconds(hash(i, 5) % 86400) AS occurred_at,
                (hash(i, 6) % 9999 / 100)::decimal(18, 2) AS amount, '/items/' || hash(i, 7) % 50000 AS page
                FROM range({users * 10}) r(i))
            TO {literal(f"{folder}/events.json")}"""
    )


def measure_synced(command: Command, timeout: float) -> Run:
    """So that no load waits for the writes of the one before."""
    os.sync()
    return measure(command, timeout)


def check(mayfly: Path, warehouse: Path, connection: duckdb.DuckDBPyConnection, query: str) -> None:
    ours = json.loads(output(mayfly_command(mayfly, warehouse, query)))["rows"]
    theirs = [[str(cell) for cell in row] for row in connection.sql(query).fetchall()]
    if ours != theirs:
        sys.exit(f"Mayfly has {ours} and DuckDB {theirs}")


def describe(run: Run) -> str:
    return f"{run.seconds:.1f} s, {run.peak_mb:,.0f} MB"


if __name__ == "__main__":
    main()

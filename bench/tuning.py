"""Measures, on TPC-H, incremental refreshes, the keys that upkeep chooses, and how near predictions come."""

import argparse
import datetime
import json
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

import duckdb
import tpch
from oracle import Node, Oracle
from race import NO_RESULT_CACHE, Race
from rig import Failed, load_mayfly, make, mayfly_command, output, parse, print_table, read_through, verdict

REFRESH_SHARE, KEYED_RATIO, MISSED_SHARE = 1 / 20, 1.2, 0.1
REPEATS, VARIANTS = 5, 11
NO_REWRITING = "SET mv_enable_aqmv_for_session TO off;"
REVENUE = "sum(l_extendedprice * (1 - l_discount)) AS revenue, avg(l_quantity) AS quantity, count(*) AS lines"
BY_NATION = """SELECT n_name, date_trunc('month', o_orderdate) AS month, {} FROM lineitem, orders, customer, nation
    WHERE l_orderkey = o_orderkey AND o_custkey = c_custkey AND c_nationkey = n_nationkey GROUP BY 1, 2"""
VIEWS = {
    "By nation and month": BY_NATION.format(REVENUE),
    "By customer": f"SELECT o_custkey, {REVENUE} FROM lineitem JOIN orders ON l_orderkey = o_orderkey GROUP BY 1",
    "By nation and month, with MAX": BY_NATION.format("max(l_extendedprice) AS dearest, count(*) AS lines"),
}
# Each concerns one order in a thousand. `{n}` counts the changes, so that each has other orders.
ADDING = """INSERT INTO orders SELECT o_orderkey + {n} * 10000000000, o_custkey, o_orderstatus, o_totalprice,
        o_orderdate, o_orderpriority, o_clerk, o_shippriority, o_comment
        FROM orders WHERE o_orderkey BETWEEN {first} AND {last};
    INSERT INTO lineitem SELECT l_orderkey + {n} * 10000000000, * EXCLUDE l_orderkey FROM lineitem
        WHERE l_orderkey BETWEEN {first} AND {last};"""
DELETING = """DELETE FROM orders WHERE o_orderkey BETWEEN {first} AND {last};
    DELETE FROM lineitem WHERE l_orderkey BETWEEN {first} AND {last};"""
CHANGES = {
    "new orders": ADDING,
    "updated lines": "UPDATE lineitem SET l_discount = 0.01 WHERE l_orderkey BETWEEN {first} AND {last};",
    "new and deleted orders": ADDING + DELETING,
}
# Constants that stand for one another.
NAMES = [
    ["AFRICA", "AMERICA", "ASIA", "EUROPE", "MIDDLE EAST"],
    ["BRAZIL", "CANADA", "CHINA", "FRANCE", "GERMANY", "INDIA", "JAPAN", "KENYA", "PERU", "SAUDI ARABIA"],
    ["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"],
    ["%BRASS", "%COPPER", "%NICKEL", "%STEEL", "%TIN"],
    ["%green%", "%blue%", "%ivory%", "%khaki%"],
    ["forest%", "azure%", "navy%", "olive%"],
    ["MAIL", "SHIP", "RAIL", "TRUCK", "FOB"],
    ["%special%requests%", "%pending%packages%", "%unusual%deposits%", "%express%accounts%"],
    [f"Brand#{maker}{brand}" for maker in range(1, 6) for brand in range(1, 6)],
    [str(code) for code in range(10, 35)],
]


def main() -> None:
    parts = {"refresh": time_refreshes, "keys": time_keys, "prediction": check_predictions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} (default: all)")
    arguments = parse(parser)
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    folder = tpch.prepare(arguments)
    met = [parts[name](arguments, folder) for name in arguments.parts or parts]
    sys.exit(0 if all(met) else 1)


def run(arguments: argparse.Namespace, warehouse: Path, script: str) -> list[Node]:
    """In a new process. Gives each statement's result."""
    printed = output(mayfly_command(arguments.mayfly, warehouse, NO_RESULT_CACHE + script))
    return [json.loads(line) for line in printed.splitlines()][1:]


def times_of(results: list[Node], tag: str) -> list[float]:
    return [result["stats"]["elapsed_ms"] for result in results if result["tag"] == tag]


@contextmanager
def copy_of(warehouse: Path) -> Iterator[Path]:
    """With no history of statements. Data files never change, and so are linked."""

    def copy(source: str, target: str) -> None:
        if "/data/" in source.removeprefix(str(warehouse)):
            os.link(source, target)
        else:
            shutil.copy(source, target)

    with tempfile.TemporaryDirectory(dir=warehouse.parent) as folder:
        ignore = shutil.ignore_patterns("cache", "history")
        yield shutil.copytree(warehouse, Path(folder) / "warehouse", ignore=ignore, copy_function=copy)


def time_refreshes(arguments: argparse.Namespace, folder: Path) -> bool:
    """The first view and change are the target's."""
    lines, shares = [["View", "0.1% change", "Recomputed", "Refreshed", "Ratio", "In a new process", "Ratio"]], []
    keys, create = int(6000 * arguments.scale), "CREATE MATERIALIZED VIEW"
    for title, query in VIEWS.items():
        for kind, change in CHANGES.items():
            steps = [change.format(n=n, first=n * keys, last=(n + 1) * keys - 1) for n in range(1, REPEATS + 2)]
            steps = [f"{step} REFRESH MATERIALIZED VIEW v;" for step in steps]
            recompute = f"DROP MATERIALIZED VIEW IF EXISTS v; {create} v AS {query};"
            with copy_of(folder / "warehouse") as warehouse:
                read_through(warehouse)
                warm = run(arguments, warehouse, recompute * 3 + "".join(steps[1:]))
                run(arguments, warehouse, steps[0].rpartition("REFRESH")[0])
                cold = times_of(run(arguments, warehouse, "REFRESH MATERIALIZED VIEW v"), "REFRESH")[0]
                differing = f"(SELECT * FROM v EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL SELECT * FROM v)"
                if run(arguments, warehouse, NO_REWRITING + differing)[-1]["rows"]:
                    raise Failed(f"{title}: the view is wrong after {kind}")
            whole, refreshed = times_of(warm, create), median(times_of(warm, "REFRESH"))
            shares.append(refreshed / min(whole))
            figures = [f"{min(whole):,.0f}", f"{refreshed:,.0f}", f"{1 / shares[-1]:.1f}"]
            lines.append([title, kind, *figures, f"{cold:,.0f} of {whole[0]:,.0f}", f"{whole[0] / cold:.1f}"])
            print(" ".join(lines[-1]), file=sys.stderr)
    print_table(lines)
    return verdict("A refresh's share of a recomputation", shares[0], REFRESH_SHARE)


def time_keys(arguments: argparse.Namespace, folder: Path) -> bool:
    queries, oracle, shuffled = tpch.queries(arguments.scale), Oracle(folder / "parquet"), folder / "shuffled"
    make(shuffled, lambda place: load_shuffled(arguments, folder / "parquet", place), arguments.reload)
    with copy_of(shuffled / "warehouse") as warehouse:
        run(arguments, warehouse, ";".join(queries.values()))
        started = time.perf_counter()
        print(output([arguments.mayfly, "maintain", "-w", warehouse]))
        print(f"Upkeep took {time.perf_counter() - started:.0f} s.")
        print(
            *(row[0] for row in run(arguments, warehouse, "SELECT query_text FROM sys_tuning_log")[0]["rows"]), sep="\n"
        )
        is_settled = output([arguments.mayfly, "maintain", "-w", warehouse]).startswith("No table was due")
        print(f"A second upkeep changed {'nothing' if is_settled else 'SOMETHING'}.")

        races = [Race(arguments, place, []) for place in [folder, warehouse.parent, shuffled]]
        for race in races:
            read_through(race.folder / "warehouse")
        # They take turns, since a machine's speed drifts. Each time is the best of two passes.
        passes = [
            {name: [min(it.ours(name, sql, oracle)) for it in races] for name, sql in queries.items()} for _ in "12"
        ]
    times = {name: list(map(min, passes[0][name], passes[1][name])) for name in queries}
    times["Geometric mean"] = [geometric_mean(column) for column in zip(*times.values(), strict=True)]
    lines = [[name, *(f"{ms:,.0f}" for ms in row), f"{row[1] / row[0]:.2f}"] for name, row in times.items()]
    print_table([["Warm, ms", "Keyed by hand", "By upkeep", "No keys", "By upkeep / by hand"], *lines])
    by_hand, by_upkeep, _ = times["Geometric mean"]
    return verdict("By upkeep / by hand", by_upkeep / by_hand, KEYED_RATIO) and is_settled


def load_shuffled(arguments: argparse.Namespace, parquet: Path, folder: Path) -> None:
    (folder / "parquet").mkdir()
    with duckdb.connect(config={"temp_directory": str(folder / "spill")}) as connection:
        for path in parquet.iterdir():
            rows = connection.sql(f"SELECT * FROM read_parquet('{path}') t ORDER BY hash(t)")
            rows.write_parquet(str(folder / "parquet" / path.name))
    load_mayfly(
        arguments.mayfly, folder / "warehouse", re.sub(r" SORTKEY \(.*\)", "", tpch.schema()), folder / "parquet"
    )
    shutil.rmtree(folder / "parquet")


def check_predictions(arguments: argparse.Namespace, folder: Path) -> bool:
    chance, texts = random.Random(1), list(tpch.queries(arguments.scale).items())
    runs = [(name, vary(sql, chance)) for _ in range(VARIANTS) for name, sql in chance.sample(texts, len(texts))]
    scripts = [f"SET query_group TO 'q{name}'; {sql};" for name, sql in runs]
    ratios = """SELECT predicted_time::float / execution_time,
        row_number() OVER (PARTITION BY query_label ORDER BY start_time)
        FROM sys_query_history WHERE query_type = 'SELECT' AND query_label LIKE 'q%'"""
    lines, met = [["Within a factor of two", "Repeated shapes", "First runs"]], []
    for title, size in {"In one process": len(scripts), "Each in a new process": 1}.items():
        with copy_of(folder / "warehouse") as warehouse:
            read_through(warehouse)
            for first in range(0, len(scripts), size):
                (warehouse.parent / "script.sql").write_text(NO_RESULT_CACHE + "".join(scripts[first : first + size]))
                output([arguments.mayfly, "sql", "-w", warehouse, "-f", warehouse.parent / "script.sql"])
            rows = [
                (0.5 <= float(ratio) <= 2, int(number))
                for ratio, number in run(arguments, warehouse, ratios)[0]["rows"]
            ]
        repeated, first_runs = (
            [is_near for is_near, number in rows if (number > 1) == later] for later in [True, False]
        )
        lines.append([title, *(f"{sum(near)} of {len(near)}" for near in [repeated, first_runs])])
        met.append(verdict(f"{title}, the share that is further off", 1 - sum(repeated) / len(repeated), MISSED_SHARE))
    print_table(lines)
    return all(met)


def vary(sql: str, chance: random.Random) -> str:
    """All its dates move by the same days, each name becomes another of its kind, and a large quantity changes."""
    days = datetime.timedelta(chance.randint(-500, 500))
    others = {old: new for names in NAMES for old, new in zip(names, chance.sample(names, len(names)), strict=True)}

    def replace(literal: re.Match[str]) -> str:
        is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", literal[1])
        return f"'{datetime.date.fromisoformat(literal[1]) + days if is_date else others.get(literal[1], literal[1])}'"

    return re.sub(r"'([^']*)'", replace, sql).replace("> 300", f"> {chance.randint(295, 315)}")


if __name__ == "__main__":
    main()

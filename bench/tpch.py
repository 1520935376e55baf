"""Times TPC-H's 22 queries in Mayfly and DuckDB over sorted tables, and checks Mayfly's answers."""

import argparse
import re
import sys
from pathlib import Path

import duckdb
from oracle import Oracle
from race import Race
from rig import HERE, choose, generate, load_mayfly, make, parse, published_queries, verdict
from tables import load_duckdb

# The most that our time may be of DuckDB's.
WARM_ON_PARQUET, WARM_ON_STORAGE, WORST_ON_STORAGE, NEW_ON_PARQUET = 0.4, 1.5, 4.0, 1.0
SORT_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "orders": "o_orderdate",
    "lineitem": "l_shipdate",
}
# The specification asks for these numbers of rows in words, and the crate's texts leave them out.
LIMITS = {"2": 100, "3": 10, "10": 20, "18": 100, "21": 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help="their numbers (default: all)")
    arguments = parse(parser)
    chosen = choose(queries(arguments.scale), arguments.queries)
    folder = prepare(arguments)
    make(folder / "duckdb", lambda place: load_duckdb(place / "data.db", folder / "parquet"))

    race = Race(arguments, folder, ["duckdb", "duckdb-storage"])
    race.run(chosen, Oracle(folder / "parquet"))
    warm, new = race.report(f"TPC-H at scale {arguments.scale:g}")
    worst, ratio = warm.worst("duckdb-storage")
    met = [
        verdict("Warm, Mayfly / DuckDB on Parquet", warm.ratio("duckdb"), WARM_ON_PARQUET),
        verdict("Warm, Mayfly / DuckDB on its own storage", warm.ratio("duckdb-storage"), WARM_ON_STORAGE),
        verdict(f"The same for the worst query, {worst}", ratio, WORST_ON_STORAGE),
        verdict("In a new process, Mayfly / DuckDB on Parquet", new.ratio("duckdb"), NEW_ON_PARQUET),
    ]
    sys.exit(0 if all(met) and not race.problems else 1)


def queries(scale: float) -> dict[str, str]:
    texts = published_queries("tpch", 22)
    for number, rows in LIMITS.items():
        texts[number] += f"\nlimit {rows}"
    texts["11"] = texts["11"].replace("0.0001", f"{0.0001 / scale:.12f}".rstrip("0"))
    view, select, _ = texts["15"].split(";")
    name, _, body = view.removeprefix("create view").partition(") as")
    texts["15"] = f"with{name}) as ({body}\n){select}"
    return texts


def prepare(arguments: argparse.Namespace) -> Path:
    """Makes the sorted Parquet files and the warehouse, and returns the folder that holds them."""
    folder: Path = arguments.data / f"tpch{arguments.scale:g}"
    parquet = folder / "parquet"
    make(parquet, lambda place: generate_sorted(place, arguments.scale))
    make(folder / "warehouse", lambda place: load_mayfly(arguments.mayfly, place, schema(), parquet), arguments.reload)
    return folder


def schema() -> str:
    script = (HERE / "tpch.sql").read_text() + (HERE / "lineitem.sql").read_text()
    tables = re.findall(r"(CREATE TABLE (\w+) [^;]*);", script)
    return "".join(f"{definition} SORTKEY ({SORT_KEYS[name]});\n" for definition, name in tables)


def generate_sorted(folder: Path, scale: float) -> None:
    with duckdb.connect(config={"temp_directory": str(folder / "spill")}) as connection:
        for name, keys in SORT_KEYS.items():
            generate(folder, "parquet", scale, [name])
            path = folder / f"{name}.parquet"
            unsorted = path.rename(folder / "unsorted")
            connection.read_parquet(str(unsorted)).order(keys).write_parquet(str(path))
            unsorted.unlink()


if __name__ == "__main__":
    main()

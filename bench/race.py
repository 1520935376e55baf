"""Times queries in Mayfly and its peers, one engine after the other, and checks each of Mayfly's answers.

Each engine runs each query three times in one new process. "New" is the first run and "warm" the best of the three.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from oracle import Oracle
from rig import HERE, Failed, load_mayfly, make, mayfly_command, measure, output, print_table, read_through, verdict
from tables import schema_of

RUNS = 3
NO_RESULT_CACHE = "SET enable_result_cache_for_session TO off;\n"
TITLES = {"mayfly": "Mayfly", "datafusion": "DataFusion", "duckdb": "DuckDB", "duckdb-storage": "DuckDB, own storage"}


class Times:
    """Milliseconds, by query and engine."""

    def __init__(self, runs: dict[str, dict[str, list[float]]], pick: Callable[[list[float]], float]) -> None:
        self.by_query = {query: {engine: pick(ms) for engine, ms in row.items()} for query, row in runs.items()}
        rows = list(self.by_query.values())
        self.means = {engine: geometric_mean(row[engine] for row in rows) for engine in rows[0]}

    def ratio(self, peer: str) -> float:
        return self.means["mayfly"] / self.means[peer]

    def worst(self, peer: str) -> tuple[str, float]:
        ratios = {query: row["mayfly"] / row[peer] for query, row in self.by_query.items()}
        return max(ratios.items(), key=lambda item: item[1])

    def print(self, title: str, peers: list[str]) -> None:
        lines = [[title, *(TITLES[engine] for engine in self.means), *(f"Mayfly / {TITLES[peer]}" for peer in peers)]]
        for name, row in [*self.by_query.items(), ("Geometric mean", self.means)]:
            ratios = (f"{row['mayfly'] / row[peer]:.2f}" for peer in peers)
            lines.append([name, *(f"{ms:,.0f}" for ms in row.values()), *ratios])
        print_table(lines)


class Race:
    """`folder` holds `warehouse`, `parquet`, and `duckdb` if that peer is to use its own storage."""

    def __init__(self, arguments: argparse.Namespace, folder: Path, peers: list[str]) -> None:
        self.arguments, self.folder, self.peers = arguments, folder, peers
        self.runs: dict[str, dict[str, list[float]]] = {}
        self.problems: dict[str, str] = {}

    def run(self, queries: dict[str, str], oracle: Oracle) -> None:
        """A query that Mayfly fails or answers wrongly is noted in `problems`, and has no times."""
        for name, sql in queries.items():
            read_through(self.folder)
            try:
                times = {"mayfly": self.ours(name, sql, oracle)}
            except Failed as failure:
                self.problems[name] = str(failure)
                print(f"{name}: {failure}", file=sys.stderr)
                continue
            for peer in self.peers:
                printed = output([sys.executable, HERE / "peer.py", peer, self.folder, str(RUNS), sql])
                times[peer] = [float(line) for line in printed.splitlines()[-RUNS:]]
            self.runs[name] = times
            print(f"{name}: " + ", ".join(f"{engine} {min(ms):,.0f}" for engine, ms in times.items()), file=sys.stderr)

    def report(self, title: str) -> tuple[Times, Times]:
        """Prints the times when warm and in a new process, and returns them."""
        print(f"{title}, {len(os.sched_getaffinity(0))} cores, milliseconds. {len(self.runs)} answers agree.")
        for name, problem in self.problems.items():
            print(f"- {name} FAILED, and is left out: {problem}")
        if not self.runs:
            sys.exit(1)
        warm, new = Times(self.runs, min), Times(self.runs, lambda ms: ms[0])
        warm.print("Warm", self.peers)
        new.print("In a new process", self.peers)
        return warm, new

    def ours(self, name: str, sql: str, oracle: Oracle) -> list[float]:
        script = NO_RESULT_CACHE + f"{sql}\n;" * RUNS
        run = measure(mayfly_command(self.arguments.mayfly, self.folder / "warehouse", script), self.arguments.timeout)
        results = [json.loads(line) for line in run.output.split("\n")[-RUNS:]]
        expected = oracle.expect(name, sql)
        for result in results:
            if problem := oracle.difference(expected, result):
                raise Failed(problem)
        return [result["stats"]["elapsed_ms"] for result in results]


def race_duckdb_on_parquet(
    arguments: argparse.Namespace, folder: Path, title: str, queries: dict[str, str], oracle: Oracle
) -> bool:
    """Loads the files as they are, with no keys, and returns whether Mayfly is right and, when warm, ahead."""
    parquet, mayfly = folder / "parquet", arguments.mayfly
    make(folder / "warehouse", lambda place: load_mayfly(mayfly, place, schema_of(parquet), parquet), arguments.reload)
    race = Race(arguments, folder, ["duckdb"])
    race.run(queries, oracle)
    warm, _ = race.report(title)
    return verdict("Warm, Mayfly / DuckDB on Parquet", warm.ratio("duckdb"), 1) and not race.problems

"""Times repeated queries, which the result cache answers, and the throughput of `mayfly serve` with many clients.

Every answer is checked against DuckDB's.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

import psycopg
import tpcds
import tpch
from oracle import Expected, Node, Oracle
from race import NO_RESULT_CACHE
from rig import Failed, load_mayfly, make, mayfly_command, output, parse, print_table, published_queries, verdict
from tables import schema_of

REPEATED_MS, LOST_PERCENT = 5, 10
REPEATS, NEW_PROCESSES = 25, 5
CLIENTS = [1, 2, 4, 16, 64]
# A shared machine's speed drifts, so the numbers of clients take turns.
PASSES = 3
# The longest texts, and those that take longest to plan.
TPCDS_QUERIES = ["4", "11", "14", "23", "49", "64", "66", "75", "88"]
DOUBLE_OID = 701


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="`repeat` or `serve` (default: both)")
    parser.add_argument("--clients", type=int, nargs="+", default=CLIENTS)
    parser.add_argument("--rounds", type=int, default=12, help="how often a pass runs all 22 queries")
    parser.add_argument("--memory-limit", help="the server's, such as 2GB")
    arguments = parse(parser, scale=1)
    if unknown := set(arguments.parts) - {"repeat", "serve"}:
        parser.error(f"there is no part {unknown.pop()}")
    folder = tpch.prepare(arguments)
    suite = Suite("TPC-H", folder, tpch.queries(arguments.scale), Oracle(folder / "parquet"))
    met = []
    if not arguments.parts or "repeat" in arguments.parts:
        met.append(time_repeats(arguments, [suite, tpcds_suite(arguments)]))
    if not arguments.parts or "serve" in arguments.parts:
        met.append(time_clients(arguments, suite))
    sys.exit(0 if all(met) else 1)


class Suite:
    def __init__(self, title: str, folder: Path, queries: dict[str, str], oracle: Oracle) -> None:
        self.title, self.warehouse, self.queries, self.oracle = title, folder / "warehouse", queries, oracle
        self.expected: dict[str, Expected] = {name: oracle.expect(name, sql) for name, sql in queries.items()}

    def problem(self, name: str, result: Node) -> str | None:
        difference = self.oracle.difference(self.expected[name], result)
        return difference and f"{self.title} query {name}: {difference}"


def tpcds_suite(arguments: argparse.Namespace) -> Suite:
    folder = arguments.data / f"tpcds{arguments.scale:g}"
    parquet, mayfly = folder / "parquet", arguments.mayfly
    make(parquet, lambda place: tpcds.generate(place, arguments.scale))
    make(folder / "warehouse", lambda place: load_mayfly(mayfly, place, schema_of(parquet), parquet), arguments.reload)
    texts = published_queries("tpcds", 99)
    queries = {name: texts[name] for name in TPCDS_QUERIES}
    return Suite("TPC-DS", folder, queries, Oracle(parquet, tpcds.QUOTIENT_PLACES))


def time_repeats(arguments: argparse.Namespace, suites: list[Suite]) -> bool:
    """One process runs a query and repeats it. Then each of several new ones asks it once."""
    lines, worst = [["Milliseconds", "First run", "Repeated", "Repeated in a new process"]], 0.0
    for suite in suites:
        for name in suite.queries:
            shutil.rmtree(suite.warehouse / "cache", ignore_errors=True)
            first, *again = run_embedded(arguments.mayfly, suite, name, 1 + REPEATS)
            anew = [run_embedded(arguments.mayfly, suite, name, 1)[0] for _ in range(NEW_PROCESSES)]
            if "result_cache_hit" in first or not all("result_cache_hit" in stats for stats in again):
                raise Failed(f"{suite.title} query {name}: its repeats, and only those, should have been hits")
            times = [median(stats["elapsed_ms"] for stats in runs) for runs in ([first], again, anew)]
            lines.append([f"{suite.title} {name}", *(f"{ms:,.2f}" for ms in times)])
            worst = max(worst, times[1])
    print(f"Repeated queries at scale {arguments.scale:g}, medians of {REPEATS} and of {NEW_PROCESSES}.")
    print_table(lines)
    return verdict("Milliseconds of the slowest repeated query", worst, REPEATED_MS)


def run_embedded(mayfly: Path, suite: Suite, name: str, times: int) -> list[Node]:
    """The `stats` of each run."""
    with tempfile.NamedTemporaryFile("w") as script:
        print(f"{suite.queries[name]}\n;" * times, file=script, flush=True)
        printed = output([mayfly.resolve(), "sql", "-w", suite.warehouse, "--format", "json", "-f", script.name])
    results = [json.loads(line) for line in printed.rstrip().split("\n")]
    for result in results:
        if problem := suite.problem(name, result):
            raise Failed(problem)
    return [result["stats"] for result in results]


@dataclass
class Reply:
    name: str
    seconds: float
    result: Node | psycopg.Error


def time_clients(arguments: argparse.Namespace, suite: Suite) -> bool:
    """Each number of clients works through the same shuffled list of queries, with no pause between them."""
    names = list(suite.queries) * arguments.rounds
    random.Random(1).shuffle(names)
    passes: dict[int, list[tuple[float, list[Reply]]]] = {clients: [] for clients in arguments.clients}
    with serving(arguments, suite.warehouse) as address:
        # The column cache is full from a query's third run.
        work_through(address, suite, list(suite.queries) * 2, 1)
        for clients in arguments.clients * PASSES:
            passes[clients].append(work_through(address, suite, names, clients))
            print(f"{clients} clients: {passes[clients][-1][0]:.1f} s", file=sys.stderr)
    lines, rates, problems = [["Clients", "Queries a second", "Median ms", "95th percentile", "Failed"]], [], []
    for clients, runs in passes.items():
        replies = [reply for _, own in runs for reply in own]
        found = [problem for reply in replies if (problem := problem_of(suite, reply))]
        ms = [reply.seconds * 1000 for reply in replies]
        rates.append(len(replies) / sum(seconds for seconds, _ in runs))
        figures = [f"{rates[-1]:,.1f}", f"{median(ms):,.0f}", f"{quantiles(ms, n=20)[-1]:,.0f}", str(len(found))]
        lines.append([str(clients), *figures])
        problems += found
    cores = len(os.sched_getaffinity(0))
    print(f"{PASSES} x {len(names)} queries of TPC-H at scale {arguments.scale:g}. The clients share {cores} cores.")
    print_table(lines)
    for problem in sorted(set(problems)):
        print(f"- FAILED: {problem}")
    lost = f"The percentage of its peak that throughput loses with {arguments.clients[-1]} clients"
    return verdict(lost, 100 * (1 - rates[-1] / max(rates)), LOST_PERCENT) and not problems


def problem_of(suite: Suite, reply: Reply) -> str | None:
    if isinstance(reply.result, dict):
        return suite.problem(reply.name, reply.result)
    return f"query {reply.name}: {reply.result.sqlstate} {reply.result}"


def work_through(address: str, suite: Suite, names: list[str], clients: int) -> tuple[float, list[Reply]]:
    left = iter(names)

    def client(connection: "psycopg.Connection[tuple[object, ...]]") -> list[Reply]:
        replies = []
        for name in left:
            started = time.perf_counter()
            result: Node | psycopg.Error
            try:
                result = as_json(connection.execute(suite.queries[name].encode(), prepare=False).pgresult)
            except psycopg.Error as error:
                result = error
            replies.append(Reply(name, time.perf_counter() - started, result))
        return replies

    with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        connections = [stack.enter_context(psycopg.connect(address, autocommit=True)) for _ in range(clients)]
        for connection in connections:
            connection.execute(NO_RESULT_CACHE)
        started = time.perf_counter()
        replies = [reply for own in pool.map(client, connections) for reply in own]
        return time.perf_counter() - started, replies


def as_json(result: "psycopg.pq.abc.PGresult | None") -> Node:
    """As much of the command line's JSON as the oracle needs."""
    if result is None:
        raise Failed("a query gave no result")
    columns = range(result.nfields)
    cells = ([result.get_value(row, column) for column in columns] for row in range(result.ntuples))
    return {
        "columns": [{"type": "double precision" if result.ftype(at) == DOUBLE_OID else "other"} for at in columns],
        "rows": [[None if cell is None else cell.decode() for cell in row] for row in cells],
    }


@contextmanager
def serving(arguments: argparse.Namespace, warehouse: Path) -> Iterator[str]:
    """Gives the address of a server that has nothing else to do."""
    password = f"Bench1{os.urandom(16).hex()}"
    output(mayfly_command(arguments.mayfly, warehouse, f"ALTER USER admin PASSWORD '{password}'"))
    command = [arguments.mayfly.resolve(), "serve", "-w", warehouse, "--pg-port=0", "--http-port=0", "--timer=off"]
    command += ["--maintain-every=0", *([f"--memory-limit={arguments.memory_limit}"] if arguments.memory_limit else [])]
    # Its certificate goes in its home folder.
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"HOME": home}) as server,
    ):
        try:
            ports = (re.search(r"^Ready.* -p (\d+)", line) for line in server.stdout or [])
            if not (port := next(filter(None, ports), None)):
                raise Failed("the server did not start")
            yield f"host=127.0.0.1 port={port[1]} dbname=dev user=admin password={password} sslmode=disable"
        finally:
            server.terminate()


if __name__ == "__main__":
    main()

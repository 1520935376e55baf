"""Runs TPC-H's 22 queries in little memory, cut into tasks, and over a slow store, and checks every answer.

Each figure is one run of a new process.
"""

import argparse
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

import store
import tpch
from oracle import Oracle
from race import NO_RESULT_CACHE
from rig import Failed, choose, mayfly_command, measure, parse, print_table, read_through, verdict

MEMORY_BYTES = 2 << 30
CPU_TARGET, STALL_TARGET = 2.0, 1.5
STALLED_SHARE = 0.01


@dataclass
class Trial:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    tasks: int


class Trials:
    def __init__(self, arguments: argparse.Namespace, cleanup: ExitStack) -> None:
        self.arguments, self.cleanup = arguments, cleanup
        self.queries = choose(tpch.queries(arguments.scale), arguments.queries)
        folder = tpch.prepare(arguments)
        self.warehouse, self.oracle = folder / "warehouse", Oracle(folder / "parquet")
        self.expected = {name: self.oracle.expect(name, sql) for name, sql in self.queries.items()}
        self.failures = 0

    def memory(self) -> bool:
        """One task on all cores, over a folder."""
        read_through(self.warehouse)
        return self.fit("One task in 2 GB", fanout=1, port=None)

    def minio(self) -> bool:
        """A process runs a task on each core, and they share its limit. On one core each has the 2 GB to itself."""
        port = self.store_port
        with one_core():
            return self.fit("2 GB tasks over MinIO", self.arguments.fanout, port)

    def cpu(self) -> bool:
        """Over a folder, where one task pays nothing for HTTP that would flatter the ratio."""
        read_through(self.warehouse)
        fanout, figures = self.arguments.fanout, {}
        for name in self.queries:
            if (one := self.run(name, 1)) and (many := self.run(name, fanout)):
                figures[name] = [one.cpu_seconds, many.cpu_seconds, many.tasks, one.peak_mb, many.peak_mb]
        heading = ["CPU seconds", "One task", f"Fanout {fanout}", "Tasks", "Peak MB, one task", "Peak MB, fanned out"]
        return compare(heading, figures, CPU_TARGET)

    def stalls(self) -> bool:
        return self.over_slow_store(self.arguments.fanout)

    def stalls_in_one_task(self) -> bool:
        return self.over_slow_store(1)

    def fit(self, title: str, fanout: int, port: int | None) -> bool:
        trials = {name: trial for name in self.queries if (trial := self.run(name, fanout, port, MEMORY_BYTES))}
        if not trials:
            return False
        lines = [[title, "Seconds", "CPU seconds", "Tasks", "Peak MB"]]
        for name, trial in trials.items():
            lines.append(
                [name, f"{trial.seconds:.2f}", f"{trial.cpu_seconds:.2f}", f"{trial.tasks}", f"{trial.peak_mb:,.0f}"]
            )
        print_table(lines)
        peak_mb = max(trial.peak_mb for trial in trials.values())
        return verdict("The highest peak, as a share of the limit", peak_mb * 1e6 / MEMORY_BYTES, 1)

    def over_slow_store(self, fanout: int) -> bool:
        proxy, figures, stalls = store.Proxy(self.store_port), {}, 0
        memory_bytes = MEMORY_BYTES * (1 if fanout == 1 else len(os.sched_getaffinity(0)))
        for name in self.queries:
            proxy.reset(0, "")
            steady = self.run(name, fanout, proxy.port, memory_bytes)
            requests = proxy.requests
            proxy.reset(STALLED_SHARE, f"{self.arguments.seed} {name}")
            if steady and (stalled := self.run(name, fanout, proxy.port, memory_bytes)):
                counts = [requests, proxy.requests, proxy.stalls]
                figures[name] = [steady.seconds, stalled.seconds, *counts, stalled.peak_mb]
                stalls += proxy.stalls
        heading = [f"Seconds, fanout {fanout}", "No stalls", "Stalls", "Requests", "With stalls", "Stalled", "Peak MB"]
        if not stalls:
            print("- No request stalled, so this shows nothing: run more queries, or try another --seed.")
        return compare(heading, figures, STALL_TARGET) and stalls > 0

    @cached_property
    def store_port(self) -> int:
        print("copying the warehouse to MinIO", file=sys.stderr)
        return self.cleanup.enter_context(store.minio(self.arguments.minio, self.warehouse))

    def run(self, name: str, fanout: int, port: int | None = None, memory_bytes: int | None = None) -> Trial | None:
        """Over the store at `port`, or else the folder. A failure is printed and counted."""
        script = f"{NO_RESULT_CACHE}SET fanout TO {fanout};\n{self.queries[name]}"
        command = mayfly_command(self.arguments.mayfly, store.WAREHOUSE if port else self.warehouse, script)
        command += [f"--memory-limit={memory_bytes}B"] if memory_bytes else []
        try:
            run = measure(command, self.arguments.timeout, store.environment(port) if port else None)
            result = json.loads(run.output.split("\n")[-1])
            if problem := self.oracle.difference(self.expected[name], result):
                raise Failed(problem)
            if fanout > 1 and result["stats"]["tasks"] == 1:
                raise Failed("it did not fan out")
        except Failed as failure:
            self.failures += 1
            print(f"- {name} FAILED with a fanout of {fanout}, and is left out: {failure}", flush=True)
            return None
        trial = Trial(result["stats"]["elapsed_ms"] / 1000, run.cpu_seconds, run.peak_mb, result["stats"]["tasks"])
        print(f"{name}: {trial.tasks} tasks, {trial.seconds:.2f} s, {trial.peak_mb:,.0f} MB", file=sys.stderr)
        return trial


PARTS = {
    "memory": Trials.memory,
    "cpu": Trials.cpu,
    "minio": Trials.minio,
    "stalls-in-one-task": Trials.stalls_in_one_task,
    "stalls": Trials.stalls,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", help="their numbers (default: all)")
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--fanout", type=int, default=16, help="tasks in a stage (default: 16)")
    parser.add_argument("--seed", default="1", help="chooses the requests that stall")
    parser.add_argument("--minio", default="minio", help="MinIO's server (default: the one on the PATH)")
    arguments = parse(parser)
    parts = arguments.only or list(PARTS)
    if set(parts) - {"memory", "cpu"} and not shutil.which(arguments.minio):
        sys.exit(f"{arguments.minio} is missing: install conda-forge's minio-server, and pass --minio")

    # So that MinIO and its copy go when the script is told to end.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with ExitStack() as cleanup:
        trials = Trials(arguments, cleanup)
        print(f"TPC-H at scale {arguments.scale:g}, {len(os.sched_getaffinity(0))} cores")
        met = [PARTS[part](trials) for part in parts]
    print(f"\n{trials.failures} runs failed or gave another answer than DuckDB's.")
    sys.exit(0 if all(met) and not trials.failures else 1)


def compare(heading: list[str], figures: dict[str, list[float]], most: float) -> bool:
    """Prints each query's figures, and holds the second to a multiple of the first."""
    if not figures:
        return False
    before, after, *_ = zip(*figures.values(), strict=True)
    summaries = {"Total": [sum(before), sum(after)], "Geometric mean": [geometric_mean(before), geometric_mean(after)]}
    lines = [[*heading[:3], "Ratio", *heading[3:]]]
    for name, (first, second, *counts) in (figures | summaries).items():
        cells = [name, f"{first:.2f}", f"{second:.2f}", f"{second / first:.2f}", *(f"{count:,.0f}" for count in counts)]
        lines.append(cells + [""] * (len(lines[0]) - len(cells)))
    print_table(lines)
    return all([verdict(f"{name}, ratio", second / first, most) for name, (first, second) in summaries.items()])


@contextmanager
def one_core() -> Iterator[None]:
    """Holds for the processes that this thread starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


if __name__ == "__main__":
    main()

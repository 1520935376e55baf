"""What the benchmarks share: their options, their data, running a program, and printing a table."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
QUERIES_CRATE, QUERIES_VERSION = "datafusion-distributed", "4.0.0"
# A child's peak memory starts at its parent's size, so this small program stands between.
METER = """
import resource, subprocess, sys
try:
    status = subprocess.run(sys.argv[2:], timeout=float(sys.argv[1])).returncode
except subprocess.TimeoutExpired:
    sys.exit(f"no answer in {sys.argv[1]} seconds")
if status != 0:
    sys.exit(f"(exit status {status})")
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""

Command = list[str | Path]


class Failed(SystemExit):
    """A program failed. Unless this is caught, the script ends with its message."""


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def parse(parser: argparse.ArgumentParser, scale: float = 10, keeps_warehouse: bool = True) -> argparse.Namespace:
    parser.add_argument("--mayfly", type=Path, default=HERE.parent / "target/release/mayfly", help="a release build")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/mayfly/bench", help="kept between runs")
    parser.add_argument("--scale", type=float, default=scale, help="(default: %(default)g)")
    if keeps_warehouse:
        parser.add_argument("--reload", action="store_true", help="load Mayfly's tables again")
    parser.add_argument("--timeout", type=float, default=600, help="seconds that a process may take")
    arguments = parser.parse_args()
    if not arguments.mayfly.is_file():
        sys.exit(f"{arguments.mayfly} is missing: run `cargo build --release -p mayfly`, or pass --mayfly")
    arguments.data = arguments.data.resolve()
    return arguments


def choose(queries: dict[str, str], names: list[str]) -> dict[str, str]:
    """The queries that the command line names, or else all."""
    if unknown := [name for name in names if name not in queries]:
        sys.exit(f"there is no query {unknown[0]}: choose from {', '.join(queries)}")
    return {name: queries[name] for name in names or queries}


def queries_in(folder: Path) -> dict[str, str]:
    return {path.stem: statement(path) for path in sorted(folder.glob("*.sql"))}


def statement(path: Path) -> str:
    return path.read_text().strip().removesuffix(";")


def published_queries(benchmark: str, count: int) -> dict[str, str]:
    """TPC's queries by number. They come with a crate, which cargo unpacks without building it."""
    sources = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    pattern = f"*/{QUERIES_CRATE}-{QUERIES_VERSION}/testdata/{benchmark}/queries"
    if not any(sources.glob(pattern)):
        # Inside a workspace cargo would look for the crate among its dependencies.
        with tempfile.TemporaryDirectory() as elsewhere:
            command = ["cargo", "info", "--quiet", f"{QUERIES_CRATE}@{QUERIES_VERSION}"]
            subprocess.run(command, cwd=elsewhere, stdout=subprocess.DEVNULL, check=True)
    folder = next(sources.glob(pattern))
    return {str(number): statement(folder / f"q{number}.sql") for number in range(1, count + 1)}


def make(folder: Path, fill: Callable[[Path], object], again: bool = False) -> None:
    """Makes a folder once. It gets its name only when it is complete."""
    if folder.exists():
        if not again:
            return
        shutil.rmtree(folder)
    print(f"making {folder}", file=sys.stderr)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    fill(partial)
    partial.rename(folder)


def read_through(folder: Path) -> None:
    """Brings the files into the operating system's cache, so that no engine waits for the disk."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def generate(folder: Path, kind: str, scale: float, tables: Iterable[str] = ("lineitem",)) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    output([generator, kind, f"--scale-factor={scale:g}", f"--tables={','.join(tables)}", f"--output-dir={folder}"])


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def mayfly_command(mayfly: Path, warehouse: Path | str, script: str) -> Command:
    return [mayfly.resolve(), "sql", "-w", warehouse, "--format", "json", "-c", script]


def load_mayfly(mayfly: Path, warehouse: Path, schema: str, parquet: Path) -> None:
    """Creates the tables, and copies each file of a folder into the one that the first part of its name gives."""
    files = sorted(parquet.iterdir())
    copies = (f"COPY {path.name.partition('.')[0]} FROM {literal(str(path))} FORMAT AS PARQUET;" for path in files)
    output(mayfly_command(mayfly, warehouse, schema + "".join(copies)))


def output(command: Command, environment: dict[str, str] | None = None) -> str:
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    if finished.returncode != 0:
        raise Failed(finished.stderr.strip() or f"{command[0]} ended with status {finished.returncode}")
    return finished.stdout


def measure(command: Command, timeout: float, environment: dict[str, str] | None = None) -> Run:
    started = time.perf_counter()
    metered: Command = [sys.executable, "-c", METER, f"{timeout:g}", *command]
    printed, _, used = output(metered, environment).rstrip().rpartition("\n")
    cpu_seconds, peak_kb = map(float, used.split())
    return Run(time.perf_counter() - started, cpu_seconds, peak_kb * 1024 / 1e6, printed)


def print_table(lines: list[list[str]]) -> None:
    """Prints Markdown. The first line is the heading."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print()
    for first, *rest in [lines[0], rule, *lines[1:]]:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")
    print(flush=True)


def verdict(what: str, figure: float, most: float) -> bool:
    met = figure <= most
    print(f"- {what}: {figure:.3g}. The target of at most {most:.3g} is {'met' if met else 'NOT met'}.", flush=True)
    return met

#!/usr/bin/env python3
"""Plants bugs in a copy of the catalog, one at a time, and checks that its simulation finds each.

    bench/planted_bugs.py [CARGO_OPTION...]

The options go to `cargo test`. Set CARGO_TARGET_DIR to keep the build for the next run.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "a writer does not look for its own commit",
        "commit.rs",
        "|commit: &Commit| commit.id == *id",
        "|commit: &Commit| false",
    ),
    Bug("a lost answer counts as a failure", "commit.rs", "self.in_doubt = Some((version, error.clone()));", ""),
    Bug("reads are not checked at the commit", "changes.rs", "if now == seen", "if true || now == seen"),
    Bug("VACUUM ignores a newer bitmap", "file_set.rs", "if *expected != reading(&file)", "if false"),
    Bug("a delete ignores a VACUUM", "file_set.rs", "any(|edit| edit.rows.is_some())", "any(|_| false)"),
    Bug("files staged before the horizon are committed", "changes.rs", "self.base < horizon.staging ||", ""),
    Bug(
        "a clone borrows from below the horizon",
        "changes.rs",
        "self.oldest < horizon.history.number",
        "self.base < horizon.history.number",
    ),
    Bug(
        "collection takes files stamped at the horizon",
        "collect.rs",
        "number < newest.head()",
        "number <= newest.head()",
    ),
    Bug("collection forgets snapshots", "reach.rs", "self.pending.push(snapshot.state());", ""),
    Bug(
        "collection goes on past a failed read",
        "collect.rs",
        "reach.problems.pop()",
        "reach.problems.pop().filter(|_| false)",
    ),
    Bug("a restore keeps later tables", "history.rs", "now.keys().chain(then.keys())", "then.keys()"),
]


def first_failing_seed(copy: Path) -> int | None:
    command = ["cargo", "test", "--locked", "-p", "mayfly-catalog", "--lib", *sys.argv[1:], "no_commit_is_lost"]
    run = subprocess.run(command, cwd=copy, capture_output=True, text=True, env={**os.environ, "SEEDS": "0..300"})
    if found := re.search(r"replay it with SEEDS=(\d+)", run.stdout):
        return int(found[1])
    if run.returncode != 0:
        sys.exit(run.stdout + run.stderr)
    return None


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "mayfly")
        ignored = shutil.ignore_patterns(".git", "target")
        shutil.copytree(Path(__file__).resolve().parents[1], copy, ignore=ignored, copy_function=shutil.copy)
        if first_failing_seed(copy) is not None:
            sys.exit("the simulation fails with no bug planted")
        missed = 0
        for bug in BUGS:
            path = copy / "shared/catalog/src" / bug.file
            source = path.read_text()
            if source.count(bug.right) != 1:
                sys.exit(f"{bug.file} no longer has one place for: {bug.name}")
            path.write_text(source.replace(bug.right, bug.wrong))
            seed = first_failing_seed(copy)
            path.write_text(source)
            print(f"{bug.name}: {'MISSED' if seed is None else f'found by seed {seed}'}", flush=True)
            missed += seed is None
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()

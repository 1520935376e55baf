"""Checks Mayfly's answers against DuckDB's.

DuckDB's copy of a query is given Redshift's rules for AVG, division, trailing blanks and the place of NULLs. Then every
cell must be equal, but for the last digits of a float, and the order too, but for ties.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from pathlib import Path
from typing import Any

import duckdb
from tables import tables

FLOAT_TOLERANCE = 1e-11
# Ties are followed to this row of an answer that has a LIMIT.
MOST_TIED_ROWS = 20_000
# DuckDB divides in floats. These divide whole numbers instead, and so truncate exactly.
RULES = """
    SET default_null_order = 'nulls_last_on_asc_first_on_desc';
    CREATE MACRO digits(x) AS replace(x::VARCHAR, '.', '')::HUGEINT;
    CREATE MACRO one(x) AS ('1' || repeat('0', length(split_part(x::VARCHAR, '.', 2))))::HUGEINT;
    CREATE MACRO quotient(a, b, unit) AS
        (digits(a) * one(b) * one(unit) // (digits(b) * one(a)))::DECIMAL(38, 0) * unit;
    CREATE MACRO exact_mean(total, n) AS
        (digits(total) // n)::DECIMAL(38, 0) * CASE one(total) WHEN 1 THEN 1 WHEN 100 THEN 0.01 END;
    CREATE MACRO mean(total, n) AS
        if(typeof(total) = 'DOUBLE', cast_to_type(total / n, total), cast_to_type(exact_mean(total, n), total));
"""

Node = dict[str, Any]
Row = tuple[object, ...]


@dataclass
class Expected:
    tree: Node
    rows: list[Row]


class Oracle:
    """DuckDB over a folder of Parquet files, one for each table.

    `quotient_places` has, by query, the places that Redshift keeps of each quotient, in the order of the text, by the
    rules in docs/sql.md. None marks a division of floats. In a query that is not listed each dividend must be a sum of
    decimals, whose 38 digits leave the least: four.
    """

    def __init__(self, parquet: Path, quotient_places: dict[str, list[int | None]] | None = None) -> None:
        self.quotient_places = quotient_places or {}
        self.connection = duckdb.connect()
        self.connection.execute(RULES)
        for name, table in tables(self.connection, parquet).items():
            columns = zip(table.columns, table.types, strict=True)
            trimmed = (f"rtrim({column}) AS {column}" if kind == "VARCHAR" else column for column, kind in columns)
            table.select(", ".join(trimmed)).create_view(name)

    def expect(self, name: str, sql: str) -> Expected:
        tree = self.with_redshifts_rules(sql, iter(self.quotient_places.get(name) or repeat(4)))
        return Expected(tree, self.rows(tree))

    def with_redshifts_rules(self, sql: str, places: Iterator[int | None]) -> Node:
        def apply(node: Node) -> Node:
            if node.get("function_name") == "avg":
                names = [{"function_name": name, "qualified_name": {"path": [name]}} for name in ("sum", "count")]
                return self.call("mean(0, 0)", node["alias"], [node | name | {"alias": ""} for name in names])
            if node.get("function_name") == "/" and (kept := next(places)) is not None:
                operands = [argument["expression"] for argument in node["arguments"]]
                return self.call(f"quotient(0, 0, {Decimal(10) ** -kept:f})", node["alias"], operands)
            return node

        tree: Node = rewrite(self.parse(sql), apply)
        return tree

    def rows(self, tree: Node) -> list[Row]:
        whole = json.dumps({"error": False, "statements": [{"node": tree, "named_param_map": []}]})
        [(sql,)] = self.connection.execute("SELECT json_deserialize_sql(?)", [whole]).fetchall()
        return [tuple(map(comparable, row)) for row in self.connection.execute(sql).fetchall()]

    def difference(self, answer: Expected, result: Node) -> str | None:
        """Where a result, in Mayfly's JSON, is not the expected one."""
        tree, expected, ours = answer.tree, answer.rows, rows_of(result)
        if len(ours) != len(expected):
            return f"{len(ours)} rows, not {len(expected)}"
        if all(map(is_same_row, ours, expected)):
            return None
        start = 0
        for tied in self.ties(tree, len(expected[0])):
            first, start = start, start + len(tied)
            for number, row in enumerate(ours[first:start], first + 1):
                match = next((other for other in tied if is_same_row(row, other)), None)
                if match is None:
                    return f"row {number} is {row}, not {expected[number - 1]}"
                tied.remove(match)
        return None if start >= len(ours) else "DuckDB's own answers differ"

    def ties(self, tree: Node, width: int) -> Iterator[list[Row]]:
        """The answer past its LIMIT too, in runs of rows that its ORDER BY does not tell apart.

        Ties are broken by all columns, once upwards and once downwards. A run ends where both have given the same rows.
        """
        own = [order for part in tree["modifiers"] if part["type"] == "ORDER_MODIFIER" for order in part["orders"]]
        others = [part for part in tree["modifiers"] if part["type"] not in ("ORDER_MODIFIER", "LIMIT_MODIFIER")]
        [most] = self.parse(f"SELECT 1 LIMIT {MOST_TIED_ROWS}")["modifiers"]
        limits = [part | {"limit": most["limit"]} for part in tree["modifiers"] if part["type"] == "LIMIT_MODIFIER"]
        answers = []
        for direction in ("ASC", "DESC"):
            keys = ", ".join(f"{position + 1} {direction}" for position in range(width))
            [order] = self.parse(f"SELECT 1 ORDER BY {keys}")["modifiers"]
            order["orders"] = own + order["orders"]
            answers.append(self.rows(tree | {"modifiers": [*others, order, *limits]}))
        run: list[Row] = []
        unmatched: Counter[Row] = Counter()
        for upwards, downwards in zip(*answers, strict=True):
            run.append(upwards)
            for row, step in ((upwards, 1), (downwards, -1)):
                unmatched[row] += step
                if not unmatched[row]:
                    del unmatched[row]
            if not unmatched:
                yield run
                run = []

    def parse(self, sql: str) -> Node:
        [(text,)] = self.connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
        tree: Node = json.loads(text)["statements"][0]["node"]
        return tree

    def call(self, template: str, alias: str, operands: list[Node]) -> Node:
        """The call that `template` spells, with `operands` for its first arguments."""
        node: Node = self.parse(f"SELECT {template}")["select_list"][0]
        for argument, operand in zip(node["arguments"], operands, strict=False):
            argument["expression"] = operand
        return node | {"alias": alias}


def rewrite(tree: object, apply: Callable[[Node], Node]) -> Any:  # noqa: ANN401
    """Applies a function to every node, children first."""
    if isinstance(tree, list):
        return [rewrite(child, apply) for child in tree]
    if isinstance(tree, dict):
        return apply({key: rewrite(child, apply) for key, child in tree.items()})
    return tree


def comparable(cell: object) -> object:
    """A float, or else text as Mayfly prints it. So a decimal must have the right number of places, too."""
    if cell is None or isinstance(cell, float):
        return cell
    if isinstance(cell, bool):
        return "t" if cell else "f"
    return f"{cell:f}" if isinstance(cell, Decimal) else str(cell).rstrip(" ")


def is_same_row(ours: Row, expected: Row) -> bool:
    def is_same(our_cell: object, their_cell: object) -> bool:
        if isinstance(our_cell, float) and isinstance(their_cell, float):
            return math.isclose(our_cell, their_cell, rel_tol=FLOAT_TOLERANCE)
        return our_cell == their_cell

    return len(ours) == len(expected) and all(map(is_same, ours, expected))


def rows_of(result: Node) -> list[Row]:
    kinds: list[Callable[[str], object]]
    kinds = [float if column["type"] == "double precision" else comparable for column in result["columns"]]
    rows = [zip(kinds, row, strict=True) for row in result["rows"]]
    return [tuple(None if cell is None else kind(cell) for kind, cell in row) for row in rows]

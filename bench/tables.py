"""The tables that a folder of Parquet files holds, one in each file."""

from pathlib import Path

import duckdb


def tables(connection: duckdb.DuckDBPyConnection, parquet: Path) -> dict[str, duckdb.DuckDBPyRelation]:
    return {path.stem: connection.read_parquet(str(path)) for path in sorted(parquet.glob("*.parquet"))}


def schema_of(parquet: Path) -> str:
    """The statements that create them in Mayfly."""
    script = ""
    with duckdb.connect() as connection:
        for name, table in tables(connection, parquet).items():
            columns = ", ".join(f"{column} {kind}" for column, kind in zip(table.columns, table.types, strict=True))
            script += f"CREATE TABLE {name} ({columns});\n"
    return script


def load_duckdb(database: Path, parquet: Path) -> None:
    """Makes DuckDB's own storage, with the rows in the order of the files."""
    with duckdb.connect(database) as connection:
        for name, table in tables(connection, parquet).items():
            table.create(name)

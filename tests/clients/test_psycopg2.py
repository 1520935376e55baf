"""psycopg2, which writes values into the SQL itself. It finds the server through the PG variables."""

import io
from contextlib import closing
from datetime import timedelta

import psycopg2
import pytest
from psycopg2.extras import execute_batch, execute_values
from samples import COLUMNS


@pytest.fixture
def cursor():
    with closing(psycopg2.connect("")) as connection:
        yield connection.cursor()


@pytest.mark.parametrize("column", COLUMNS)
def test_every_type_goes_both_ways(cursor, column):
    rows = list(enumerate([*COLUMNS[column], None]))
    cursor.execute(f"create table v (id int, v {column})")
    execute_batch(cursor, "insert into v values (%s, %s)", rows)
    cursor.execute("select * from v order by id")
    assert cursor.fetchall() == rows


def test_an_interval_goes_both_ways(cursor):
    cursor.execute("select %s", [timedelta(days=2, seconds=3.5)])
    assert cursor.fetchone() == (timedelta(days=2, seconds=3.5),)


def test_copy_and_named_cursors(cursor):
    cursor.execute("create table t (id int, note varchar)")
    cursor.copy_from(io.StringIO("1\t\\N\n2\ta\\\\b\n"), "t", columns=["id", "note"])
    cursor.copy_expert("copy t from stdin with csv header", io.StringIO('id,note\n3,""\n'))
    execute_values(cursor, "insert into t values %s", [(4, "x"), (5, "y")])
    with cursor.connection.cursor("named") as named:
        named.itersize = 2
        named.execute("select note from t order by id")
        assert [note for (note,) in named] == [None, "a\\b", "", "x", "y"]
    out = io.StringIO()
    cursor.copy_to(out, "t", sep="|", null="-")
    assert sorted(out.getvalue().splitlines()) == ["1|-", "2|a\\\\b", "3|", "4|x", "5|y"]


def test_errors_have_their_classes_and_warnings_arrive(cursor):
    cursor.execute("begin")
    assert "already a transaction" in cursor.connection.notices[0]
    with pytest.raises(psycopg2.errors.UndefinedTable):
        cursor.execute("select * from nowhere")
    cursor.connection.rollback()
    cursor.connection.set_session(readonly=True, isolation_level="serializable")
    with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
        cursor.execute("create table t (a int)")

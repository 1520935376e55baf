"""Amazon's driver for Python, with its default TLS unless a test says otherwise."""

import os
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
import redshift_connector
from redshift_connector.interval import Interval, IntervalDayToSecond, IntervalYearToMonth
from samples import COLUMNS


def connect(**changes):
    place = {"host": os.environ["PGHOST"], "port": int(os.environ["PGPORT"]), "database": "dev"}
    return redshift_connector.connect(**place | {"user": "admin", "password": os.environ["PGPASSWORD"]} | changes)


@pytest.fixture
def cursor():
    with connect() as connection:
        yield connection.cursor()


def rows_of(cursor, sql, *values):
    return [tuple(row) for row in cursor.execute(sql, values or None).fetchall()]


def test_it_logs_in_without_tls_and_with_full_checks_but_not_without_the_password():
    for options in [{"ssl": False}, {"sslmode": "verify-full"}, {"max_prepared_statements": 0}]:
        with connect(**options) as connection:
            assert rows_of(connection.cursor(), "select 1") == [(1,)]
    with pytest.raises(redshift_connector.Error, match="28P01"):
        connect(password="wrong")


@pytest.mark.parametrize("column", COLUMNS)
def test_every_type_goes_both_ways(cursor, column):
    rows = list(enumerate([*COLUMNS[column], None]))
    cursor.execute(f"create table v (id int, v {column})")
    cursor.executemany("insert into v values (%s, %s)", rows)
    assert rows_of(cursor, "select * from v order by id") == rows
    assert rows_of(cursor, "select id from v where v = %s", rows[0][1]) == [(0,)]


def test_bytes_come_back_as_hexadecimal(cursor):
    cursor.execute("create table v (v varbyte)")
    cursor.execute("insert into v values (%s)", [b"\0\xffa"])
    assert rows_of(cursor, "select v from v where v = %s", b"\0\xffa") == [("00ff61",)]


def test_intervals_go_both_ways(cursor):
    for span in [timedelta(days=40, seconds=1.5), timedelta(hours=-1)]:
        assert rows_of(cursor, "select %s", span) == [(span,)]
    assert rows_of(cursor, "select interval '14 months 1 day'") == [(Interval(86_400_000_000, 0, 14),)]
    later = rows_of(cursor, "select date '2031-01-01' + %s + %s", IntervalYearToMonth(14), IntervalDayToSecond(5))
    assert later == [(datetime(2032, 3, 1, 0, 0, 0, 5),)]


def test_a_string_takes_the_type_of_its_place(cursor):
    cursor.execute("create table t (n int, price numeric(5, 2), day date, flag boolean, note varchar(3))")
    cursor.execute("insert into t values (%s, %s, %s, %s, %s)", ["7", "1.5", "2031-05-09", "true", "abc"])
    assert rows_of(cursor, "select * from t") == [(7, Decimal("1.50"), date(2031, 5, 9), True, "abc")]
    assert rows_of(cursor, "select n + %s, %s, %s from t where day > %s", "1", "x", None, "2031-01-01") == [
        (8, "x", None)
    ]
    assert rows_of(cursor, "select n from t where note = %s or price = %s", "abcd", "1.501") == []
    assert rows_of(cursor, "select upper(%s), n from t where n in (%s, %s) limit %s", "a", "7", 8, 1) == [("A", 7)]


def test_a_savepoint_mends_a_failed_transaction(cursor):
    cursor.execute("create table v as select 1 as n")
    cursor.execute("savepoint sound")
    with pytest.raises(redshift_connector.ProgrammingError):
        cursor.execute("select * from nowhere")
    cursor.execute("rollback to savepoint sound")
    assert rows_of(cursor, "select n from v") == [(1,)]


def test_prepare_keeps_its_own_parameters(cursor):
    cursor.execute("prepare twice (int) as select 2 * $1")
    assert rows_of(cursor, "execute twice (%s)", 4) == [(8,)]


def test_super_goes_and_comes_as_json(cursor):
    cursor.execute("create table v (v super)")
    cursor.execute("insert into v values (json_parse(%s))", ['{"a": [1, "é"]}'])
    assert rows_of(cursor, "select v, v.a[1] from v") == [('{"a":[1,"é"]}', '"é"')]


def test_the_catalogs_own_types_are_read(cursor):
    assert rows_of(cursor, "select '{1,NULL}'::int[], 'pg_class'::regclass") == [([1, None], "pg_class")]
    assert rows_of(cursor, "select * from pg_type where typname = 'int4'")


def test_errors_leave_the_connection_usable_and_counts_are_right(cursor):
    cursor.connection.autocommit = True
    cursor.execute("create table counted (n int)")
    for _ in range(2):
        with pytest.raises(redshift_connector.ProgrammingError, match="42703"):
            cursor.execute("select nothing from counted")
    assert cursor.execute("insert into counted values (1), (2), (3)").rowcount == 3
    assert cursor.execute("delete from counted where n > %s", [1]).rowcount == 2
    cursor.execute("vacuum counted")
    cursor.execute("alter table counted add column note varchar default 'new'")
    assert rows_of(cursor, "select * from counted") == [(1, "new")]
    assert [column[:2] for column in cursor.description] == [("n", 23), ("note", 1043)]
    cursor.execute("drop table counted")


def test_a_statement_that_fails_as_it_is_prepared_is_in_the_history(cursor):
    failures = ["selec 777", "select 777 from nowhere"]
    for sql in failures:
        with pytest.raises(redshift_connector.Error):
            cursor.execute(sql)
        cursor.connection.rollback()
    cursor.execute("select query_text from sys_query_history where status = 'failed' and strpos(query_text, '777') > 0")
    assert sorted(row[0] for row in cursor.fetchall()) == failures

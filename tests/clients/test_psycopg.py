"""psycopg 3. It finds the server through the PG variables."""

import math
import threading
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import psycopg
import pytest
from samples import COLUMNS


@pytest.fixture
def db():
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("create temp table t (id int, note varchar(20))")
        yield connection


def ids(db):
    return [row[0] for row in db.execute("select id from t order by id")]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("column", COLUMNS)
def test_every_type_goes_both_ways(db, column, binary):
    rows, mark = list(enumerate([*COLUMNS[column], None])), "%b" if binary else "%t"
    cursor = db.cursor(binary=binary)
    cursor.execute(f"create temp table v (id int, v {column})")
    cursor.executemany(f"insert into v values (%s, {mark})", rows)
    assert cursor.execute("select * from v order by id").fetchall() == rows
    assert cursor.execute(f"select id from v where v = {mark}", [rows[0][1]]).fetchall() == [(0,)]

    options = "(format binary)" if binary else ""
    with cursor.copy(f"copy v to stdout {options}") as copy:
        data = b"".join(copy)
    cursor.execute("delete from v")
    with cursor.copy(f"copy v from stdin {options}") as copy:
        copy.write(data)
    assert cursor.execute("select * from v order by id").fetchall() == rows


@pytest.mark.parametrize("binary", [False, True])
def test_values_that_no_column_holds(db, binary):
    def echo(value, expression="{}"):
        sql = "select " + expression.format("%b" if binary else "%t")
        return db.execute(sql, [value], binary=binary).fetchone()[0]

    for span in [timedelta(0), timedelta(days=400, seconds=5, microseconds=7), timedelta(microseconds=-1)]:
        assert echo(span) == span
    assert math.isnan(echo(math.nan))
    assert echo(uuid.UUID(int=255)) == "00000000-0000-0000-0000-0000000000ff"
    assert echo(time.fromisoformat("01:00+05:30")) == time.fromisoformat("19:30+00:00")
    assert str(echo(Decimal("1.50"))) == "1.50"


def test_bytes_go_in_binary_and_come_back_in_either_format(db):
    for binary, expected in [(True, b"\0\xff"), (False, "00ff")]:
        assert db.execute("select %s", [b"\0\xff"], binary=binary).fetchone() == (expected,)
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match="binary format"):
        db.execute("select %t", [b"abcd"])


@pytest.mark.parametrize("binary", [False, True])
def test_arrays_and_super_go_both_ways(db, binary):
    cursor, mark = db.cursor(binary=binary), "%b" if binary else "%t"
    for values, kind in [
        ([1, None, -3], "bigint"),
        (["a b", 'q"\\', "NULL", None], "text"),
        ([True], "bool"),
        ([], "int"),
    ]:
        assert cursor.execute(f"select {mark}::{kind}[]", [values]).fetchone() == (values,)
    assert cursor.execute(f"select 2 = any({mark}), 5 = any({mark})", [[1, 2], [1, 2]]).fetchone() == (True, False)

    cursor.execute("create temp table s as select json_parse(%s) as v", ['{"a": "x\\\\y"}'])
    options = "(format binary)" if binary else ""
    with cursor.copy(f"copy s to stdout {options}") as copy:
        data = b"".join(copy)
    with cursor.copy(f"copy s from stdin {options}") as copy:
        copy.write(data)
    assert db.execute("select v.a::varchar from s").fetchall() == [("x\\y",)] * 2


def test_results_have_their_sizes_and_follow_the_time_zone(db):
    db.execute("set timezone to 'Asia/Tokyo'")
    for binary in [False, True]:
        cursor = db.execute("select 1::numeric(9, 2), 'a'::varchar(7), timestamptz '2031-01-01 09:00'", binary=binary)
        number, text, _ = cursor.description
        assert (number.precision, number.scale, text.display_size) == (9, 2, 7)
        assert cursor.fetchone()[2].isoformat() == "2031-01-01T09:00:00+09:00"


def test_a_prepared_statement_outlives_changes_and_rollbacks(db):
    db.prepared_max = 2
    for number in range(12):
        db.execute("insert into t values (%s, 'x')", [number])
        assert db.execute(f"select count(*) + {number % 3} from t", prepare=True).fetchone() == (
            number + 1 + number % 3,
        )
    assert len(db.execute("select * from t", prepare=True).description) == 2
    with db.transaction(force_rollback=True):
        db.execute("alter table t add column more int")
        assert len(db.execute("select * from t", prepare=True).description) == 3
    assert len(db.execute("select * from t", prepare=True).description) == 2


@pytest.mark.parametrize("binary", [False, True])
def test_a_server_side_cursor_gives_its_rows_in_parts(db, binary):
    with db.transaction(), db.cursor("Big One", binary=binary) as cursor:
        cursor.execute("select n from generate_series(1, 1000) g(n) where n > %s order by n", [500])
        assert cursor.description[0].name == "n"
        assert cursor.fetchmany(2) == [(501,), (502,)]
        db.execute("insert into t values (1, 'meanwhile')")
        assert [n for (n,) in cursor] == list(range(503, 1001))


def test_a_pipeline_is_atomic_up_to_each_sync(db):
    with pytest.raises(psycopg.errors.DivisionByZero), db.pipeline() as pipeline:
        db.execute("insert into t values (1, 'kept')")
        pipeline.sync()
        db.execute("insert into t values (2, 'lost')")
        assert db.execute("select count(*) from t").fetchone() == (2,)
        db.execute("select 1 / %s", [0])
    assert ids(db) == [1]
    with pytest.raises(psycopg.errors.StringDataRightTruncation):
        db.cursor().executemany("insert into t values (%s, %s)", [(3, "fits"), (4, "x" * 21)])
    assert ids(db) == [1]


def test_transactions_commit_fail_and_roll_back(db):
    db.autocommit = False
    db.execute("insert into t values (1, 'kept')")
    db.commit()
    db.execute("insert into t values (2, 'lost')")
    with pytest.raises(psycopg.errors.UndefinedColumn):
        db.execute("select nothing from t where id = %s", [1])
    assert db.info.transaction_status == psycopg.pq.TransactionStatus.INERROR
    db.rollback()
    assert ids(db) == [1]


@pytest.mark.parametrize("options", ["", "(format binary)"])
def test_copy_takes_and_gives_rows(db, options):
    db.execute("create temp table c (id int, note varchar, day date, at timestamp, price numeric(6, 2))")
    rows = [(1, "a\tb\n\\N", date(2031, 5, 9), datetime(2031, 5, 9, 1), Decimal("1.50")), (2, "", None, None, None)]
    types, cursor = ["int4", "varchar", "date", "timestamp", "numeric"], db.cursor()
    with cursor.copy(f"copy c from stdin {options}") as copy:
        copy.set_types(types)
        for row in rows:
            copy.write_row(row)
    assert cursor.rowcount == 2
    with pytest.raises(KeyError), cursor.copy(f"copy c from stdin {options}") as copy:
        copy.set_types(types)
        copy.write_row(rows[0])
        raise KeyError
    with cursor.copy(f"copy (select * from c where id < %s order by id) to stdout {options}", [9]) as copy:
        copy.set_types(types)
        assert list(copy.rows()) == rows


def test_a_statement_can_be_canceled(db):
    ended = threading.Event()

    def cancel():
        while not ended.wait(0.2):
            db.cancel_safe()

    canceler = threading.Thread(target=cancel)
    canceler.start()
    with pytest.raises(psycopg.errors.QueryCanceled):
        db.execute("select max(a.n + b.n) from generate_series(1, 10000000) a(n), generate_series(1, 10000000) b(n)")
    ended.set()
    canceler.join()
    assert ids(db) == []

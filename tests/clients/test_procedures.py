"""Procedures through a driver, and beside Postgres."""

from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
import servers

STAGING = (Path(__file__).parent.parent / "files/staging.sql").read_text()
TABLES = ["select * from accounts order by id", "select * from loads order by day"]


@pytest.fixture(scope="module")
def db():
    with servers.mayfly() as server:
        yield server


def staged_on_postgres():
    with servers.postgres() as (link, *_):
        link.execute(STAGING)
        link.execute("call load_days(6)")
        return [link.execute(query).fetchall() for query in TABLES]


def test_staging_and_merging_gives_the_tables_that_it_gives_on_postgres(db):
    expected = staged_on_postgres()
    assert [len(rows) for rows in expected] == [4, 6]
    for fanout in (1, 3):
        db.rows(f"create schema s{fanout}; set search_path to s{fanout}; {STAGING}")
        assert db.process(f"set search_path to s{fanout}; set fanout to {fanout}; call load_days(6)").wait() == 0
        assert [db.rows(query) for query in TABLES] == expected
    db.rows("reset search_path")


def test_a_driver_gets_arguments_messages_and_cursors(db):
    db.rows("""create procedure greet(name varchar, inout n int, out greeting varchar, out bytes varbyte) as $$ begin
        raise notice 'hello %, 100%%', name; raise warning '%', null; raise log 'quiet';
        n := 10 / n; greeting := 'hi ' || name; bytes := from_hex('00ff'); end $$ language plpgsql""")
    said = []
    db.link.add_notice_handler(lambda it: said.append((it.severity, it.message_primary)))
    cursor = db.link.execute("call greet(%s, %s)", ["o'x", 2], prepare=True)
    assert [it.name for it in cursor.description] == ["n", "greeting", "bytes"] and cursor.fetchall() == [
        (5, "hi o'x", "00ff")
    ]
    with pytest.raises(psycopg.errors.DivisionByZero, match=r"greet.*line 3"):
        db.link.execute("call greet('b', 0)")
    assert said == [
        ("NOTICE", "hello o'x, 100%"),
        ("WARNING", "<NULL>"),
        ("NOTICE", "hello b, 100%"),
        ("WARNING", "<NULL>"),
    ]
    assert db.rows("select count(*) from sys_procedure_messages where message = 'quiet' and log_level = 'LOG'") == [
        (2,)
    ]
    db.rows("""create procedure listed(n int, inout rows refcursor) as $$ begin
        open rows for select x * n from generate_series(1, 2) x; end $$ language plpgsql""")
    with db.link.transaction():
        assert db.rows("call listed(3, 'mine')") == [("mine",)] and db.rows("fetch all from mine") == [(3,), (6,)]


def test_a_last_message_is_never_lost(db):
    said = []
    db.rows("create procedure brief() as $$ begin raise info 'done'; end $$ language plpgsql")
    db.link.add_notice_handler(lambda it: said.append(it.message_primary))
    for _ in range(60):
        db.rows("call brief()")
    assert said == ["done"] * 60


def test_a_numeric_without_a_size_keeps_its_digits(db):
    db.rows("create procedure twice(inout n numeric) as $$ begin n := n + n; end $$ language plpgsql")
    assert db.link.execute("call twice(1.23456789)", prepare=True).fetchall() == [(Decimal("2.46913578"),)]


def test_a_loop_without_end_can_be_stopped(db):
    db.rows(
        "create procedure endless() as $$ begin loop end loop; exception when others then null; end $$ language plpgsql"
    )
    db.rows("set statement_timeout to 300")
    db.fails("call endless()", "57014")
    db.rows("reset statement_timeout")


def test_calls_that_race_each_count_once(db):
    db.rows("""create table counter as select 0 as n; create procedure bump() as $$ declare seen int; begin
        for turn in 1..4 loop select n into seen from counter; update counter set n = seen + 1; commit; end loop;
        end $$ language plpgsql""")
    calls = [db.process("call bump()") for _ in range(3)]
    assert [(call.wait(), call.stdout.read().split()[0]) for call in calls] == [(0, "CALL")] * 3
    assert db.rows("select n from counter") == [(12,)]

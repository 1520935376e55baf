"""Batches of events over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.client import HTTPConnection
from urllib.parse import quote

import pytest
import servers


@pytest.fixture(scope="module")
def db():
    with servers.mayfly() as server:
        server.rows("create user ann password disable")
        server.tokens = {user: server.rows(f"create token for {user}")[0][1] for user in ("admin", "ann")}
        yield server


def post(db, table, key, body, user="admin"):
    link = HTTPConnection("127.0.0.1", db.http_port)
    headers = {"Authorization": f"Bearer {db.tokens[user]}"} | ({"Idempotency-Key": key} if key else {})
    link.request("POST", f"/v1/tables/{quote(table)}/events", body, headers)
    response = link.getresponse()
    answer = json.load(response)
    return response.status, answer["error"]["message"] if "error" in answer else answer


def test_a_batch_is_there_when_it_is_acknowledged_and_is_taken_once(db):
    db.rows("""create schema app; create table app."a ""b" (id int identity(1, 1), n int not null, at timestamp,
        props super, source varchar(5) default 'web')""")
    table, body = (
        'app."a ""b"',
        b'{"N": 1, "at": "2031-01-02T03:04:05Z", "props": {"a": [1]}, "other": 0}\r\n\n{"n": 2}',
    )
    assert post(db, table, "k", body) == (200, {"rows": 2, "duplicate": False})
    assert post(db, table, "k", body) == (200, {"rows": 2, "duplicate": True})
    assert post(db, table, "k", b'{"n": 3}')[0] == 409
    assert post(db, table, "empty", b"") == (200, {"rows": 0, "duplicate": False})
    expected = [(1, 1, datetime(2031, 1, 2, 3, 4, 5), '{"a":[1]}'), (2, 2, None, None)]
    assert db.rows(f"select id, n, at, props from {table} order by n") == expected


def test_a_bad_batch_is_refused_whole_and_its_key_stays_free(db):
    db.rows("create table strict (n int not null); create view seen as select * from strict")
    for body in [b'{"n": 1}\n{"n": "x"}', b'{"n": 1}\n{"n": null}', b'{"n": 1}\n{"n": ']:
        status, message = post(db, "strict", "k", body)
        assert status == 400 and "line 2" in message, message
    for body in [b'{"n": 1.5}', b'{"other": 1}', b"\x1f\x8b\x08\0\0\0\0\0\0\0"]:
        status, message = post(db, "strict", "k", body)
        assert status == 400 and message.startswith("the batch") and "load" not in message and "add" not in message
    for table, key, expected in [
        ("strict", "", 400),
        ("seen", "k", 400),
        ("none", "k", 404),
        ("strict; drop table strict", "k", 404),
    ]:
        assert post(db, table, key, b'{"n": 1}')[0] == expected
    assert post(db, "strict", "k", b'{"n": 1}', "ann")[0] == 403
    db.rows("grant insert on strict to ann")
    for user in ("ann", "admin"):
        assert post(db, "strict", "k", b'{"n": 1}', user) == (200, {"rows": 1, "duplicate": False})
    assert db.rows("select count(*) from strict") == [(2,)]


def test_many_senders_share_commits_while_the_table_changes(db):
    db.rows("create table clicks (n int)")
    with ThreadPoolExecutor(32) as pool:
        answers = [pool.submit(post, db, "clicks", f"k{n // 2}", f'{{"n": {n // 2}}}') for n in range(400)]
        answers[100].result()
        db.rows("alter table clicks add column extra int default 7")
    assert {answer.result()[0] for answer in answers} == {200}
    assert sum(not answer.result()[1]["duplicate"] for answer in answers) == 200
    assert db.rows("select n from clicks order by n") == [(n,) for n in range(200)]
    assert len(db.rows("show history for clicks")) < 100


def test_a_restored_table_has_the_keys_of_its_rows(db):
    db.rows("create table back (n int)")
    assert post(db, "back", "first", b'{"n": 1}')[0] == 200
    version = db.rows("show history for back")[0][0]
    for before in ["select 1", "drop table back"]:
        assert post(db, "back", "second", b'{"n": 2}') == (200, {"rows": 1, "duplicate": False})
        db.rows(f"{before}; restore table back to version as of {version}")
        assert post(db, "back", "first", b'{"n": 1}') == (200, {"rows": 1, "duplicate": True})
    assert db.rows("select n from back") == [(1,)]

"""Tries tests/privileges/statements.txt. Each way in gives a script's error, or None."""

import json
import os
import time
import urllib.request
from pathlib import Path

import psycopg
import pytest
from test_data_api import client_with, run

USERS = ["stranger", "limited", "owner", "admin"]
PASSWORD = "Password1"
LINES = (Path(__file__).parent.parent / "privileges/statements.txt").read_text().splitlines()
RULES = [[cell.strip() for cell in line.split(" | ")] for line in LINES if line and not line.startswith("#")]
SETUP = """
    create user other password disable; create group g; create role r; create rls policy all_rows using (true);
    grant create on database dev to owner; grant read on location 's3://lake/' to owner;
    create role sharer; grant create datashare to role sharer; grant role sharer to owner;
    create external schema far from mysql database 'd' uri '127.0.0.1' secret_arn 'env:NONE';
    grant create model to owner;
    set session authorization owner; create datashare d; create datashare spare;
    create schema s; create schema empty; create table s.t (n int); create table s.spare (n int);
    create table s.p (n int); publish table s.p; create materialized view s.m as select * from s.p;
    create function s.f() returns int stable as $$ select 1 $$ language sql;
    create external schema e from data catalog database 'e' iam_role default create external database if not exists;
    create external table e.t (n int) stored as parquet location 's3://lake/t/';
    create pipeline p as $$ delete from s.spare $$;
    create procedure s.work() as $$ begin end $$ language plpgsql; grant execute on procedure s.work to limited;
    create table s.examples as select n, n * 0.5 as y from generate_series(1, 30) n;
    create model s.model from s.examples target y function predict model_type linear_learner;
    create model s.spare from s.examples target y function spare model_type linear_learner;
    grant execute on model s.model to limited; grant usage on schema s, e to limited;
    grant select, insert on s.t to limited;
    reset session authorization;
    copy s.t from 'rows.csv' job create j auto off; create snapshot start
"""
# What those who may run a statement are told instead, where it has nothing to act on.
EXCUSES = {
    "alter materialized view s.m json schema none": "of a topic",
    "alter materialized view s.m replay from earliest": "of a topic",
    "cancel 1": "no connection",
    "cancel pipeline p": "no run",
    "create database x from datashare d of namespace 'nowhere/share/0'": "no datashare",
    "alter database x set shapes true": "does not exist",
    "show datashare policy d": "no storage policy",
    "drop access key 'none'": "no access key",
    "drop token 'none'": "no token",
}


def as_admin(script):
    with psycopg.connect(autocommit=True) as connection:
        for sql in script.split(";"):
            cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


@pytest.fixture(scope="module")
def credentials():
    Path("rows.csv").write_text("1\n")
    for user in USERS[:-1]:
        as_admin(f"create user {user} password '{PASSWORD}'")
    as_admin(SETUP)
    return {
        user: (as_admin(f"create token for {user}")[1], as_admin(f"create access key for {user}")) for user in USERS
    }


def postgres(user, _, script):
    password = os.environ["PGPASSWORD"] if user == "admin" else PASSWORD
    with psycopg.connect(user=user, password=password, autocommit=True) as connection:
        try:
            if script.endswith("to stdout"):
                with connection.cursor().copy(script) as rows:
                    list(rows)
            else:
                connection.execute(script)
        except psycopg.Error as error:
            return str(error)
    return None


def http(_, credentials, script):
    def ask(path, body=None):
        url = f"http://127.0.0.1:{os.environ['MAYFLY_HTTP_PORT']}/v1/statements{path}"
        request = urllib.request.Request(url, body, {"Authorization": f"Bearer {credentials[0]}"})
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    answer = ask("", json.dumps({"sql": script}).encode())
    while answer["status"] == "running":
        time.sleep(0.02)
        answer = ask(f"/{answer['id']}")
    return answer.get("error", {}).get("message")


CLIENTS = {}


def data_api(user, credentials, script):
    if user not in CLIENTS:
        CLIENTS[user] = client_with(*credentials[1])
    return run(CLIENTS[user], script).get("Error")


@pytest.mark.parametrize("way", [postgres, http, data_api])
def test_a_statement_runs_for_its_least_user_and_is_denied_below(credentials, way):
    wrong = []
    for least, script, *undo in RULES:
        for user in USERS[: max(USERS.index(least), USERS.index("owner")) + 1]:
            error = way(user, credentials[user], script)
            if script.endswith("to stdout") and way is not postgres:
                expected = "only on the Postgres port"
            elif USERS.index(user) < USERS.index(least):
                expected = "permission denied"
            else:
                expected = EXCUSES.get(script)
            if not (expected in (error or "") if expected else error is None):
                wrong.append(f"{user}: {script}: {error}")
            if undo and error is None:
                as_admin(undo[0])
    assert not wrong, "\n".join(wrong)


def test_no_listing_shows_a_password(credentials):
    api = client_with(*credentials["stranger"][1])
    state = run(api, "alter user stranger password :p", Parameters=[{"name": "p", "value": PASSWORD}])
    assert state["Status"] == "FINISHED"
    assert PASSWORD not in f"{state} {run(api, f'alter user stranger password {PASSWORD!r}')} {api.list_statements()}"

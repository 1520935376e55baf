"""What reaches outside the warehouse, on the stack that runs on LocalStack."""

import io
import json
import os
import sys
import time
import urllib.request
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
import servers
from botocore.config import Config
from servers import SECRET, eventually
from test_kafka import NUMBERS, Broker
from test_procedures import STAGING, TABLES, staged_on_postgres

FUNCTION = """
import json, os, urllib.request
root = f"http://{os.environ['AWS_LAMBDA_RUNTIME_API']}/2018-06-01/runtime/invocation"
call = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
while True:
    with call(f"{root}/next") as request:
        url, numbers = f"{root}/{request.headers['Lambda-Runtime-Aws-Request-Id']}", json.load(request)["arguments"]
    try:
        answer = {"success": True, "results": [720 // n for (n,) in numbers if n >= 0]}
        call(f"{url}/response", json.dumps(json.dumps(answer)).encode())
    except ZeroDivisionError as error:
        call(f"{url}/error", json.dumps({"errorMessage": str(error), "errorType": "ZeroDivisionError"}).encode())
"""


def aws(service):
    return boto3.client(service, region_name="us-east-1", config=Config(proxies={}))


def ask(path, body=None, **headers):
    headers |= {"Authorization": f"Bearer {os.environ['MAYFLY_TOKEN']}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{os.environ['MAYFLY_ENDPOINT']}/v1/{path}", body, headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))


@pytest.fixture
def run():
    """Runs a script in a schema of its own, and gives its last statement, or its error."""
    schema = f"s{uuid.uuid4().hex[:8]}"

    def run(sql):
        script = f"create schema if not exists {schema}; set search_path to {schema}; {sql}"
        answer, statements = ask("statements", json.dumps({"sql": script}).encode()), []
        while answer["status"] == "running":
            time.sleep(0.3)
            answer = ask(f"statements/{answer['id']}")
        while statements.extend(answer.get("results", [])) or answer.get("next"):
            answer = ask(f"statements/{answer['id']}?page={answer['next']}")
        return answer.get("error") or statements[-1]

    run.schema = schema
    yield run
    run(f"drop schema if exists {schema}_far cascade; drop schema {schema} cascade")


def test_a_real_function_serves_a_query_that_fans_out(run):
    package, entry = io.BytesIO(), zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o755 << 16
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr(entry, f"#!{sys.executable}{FUNCTION}")
    functions, own = aws("lambda"), {"FunctionName": run.schema}
    role, code = "arn:aws:iam::000000000000:role/udf", {"ZipFile": package.getvalue()}
    functions.create_function(**own, Runtime="provided.al2023", Handler="none", Role=role, Code=code, Timeout=60)
    try:
        eventually(lambda: functions.get_function(**own)["Configuration"]["State"] == "Active")
        run(f"""create table t (n int); insert into t values (1), (2);
            insert into t values (3); insert into t values (4), (5);
            create external function f_share (int) returns int immutable lambda '{run.schema}' iam_role default""")
        done = run("set fanout to 3; select sum(f_share(n)) from t")
        assert done["rows"] == [["1644"]] and done["stats"]["tasks"] > 1, done
        for argument, cause in [("n - 1", "by zero"), ("n * 2 - 3", "results for")]:
            error = run(f"set fanout to 3; select sum(f_share({argument})) from t")
            assert error["sqlstate"] == "38000" and cause in error["message"] and run.schema in error["message"], error
    finally:
        functions.delete_function(**own)


def test_staging_and_merging_gives_the_tables_that_it_gives_on_postgres(run):
    run(STAGING)
    done = run("set fanout to 2; call load_days(6)")
    assert done.get("tag") == "CALL" and done["stats"]["tasks"] > 10, done
    as_text = [[[None if it is None else str(it) for it in row] for row in rows] for rows in staged_on_postgres()]
    assert [run(query)["rows"] for query in TABLES] == as_text


def test_a_database_is_opened_with_a_secret_and_a_model_is_trained_on_it(run):
    arn = aws("secretsmanager").create_secret(Name=run.schema, SecretString=SECRET)["ARN"]
    with servers.postgres() as (link, port, _):
        link.execute("create table t as select n, 3.5 * n as y from generate_series(1, 100) n")
        done = run(f"""create external schema {run.schema}_far from postgres database 'postgres'
                uri '127.0.0.1' port {port} iam_role default secret_arn '{arn}';
            create table t as select * from {run.schema}_far.t;
            create model m from t target y function f model_type linear_learner;
            set fanout to 2;
            select count(*) from t join {run.schema}_far.t far using (n) where abs(f(n) - far.y) < 3""")
    assert done.get("rows") == [["100"]], done


def test_the_timer_takes_in_a_topic(run):
    with Broker("t", 2) as broker:
        broker.partitions[1].add([b"1", b"2"])
        run(f"""create external schema {run.schema}_far from kafka uri '{broker.uri}';
            create materialized view v auto refresh yes every 1 second as {NUMBERS} {run.schema}_far.t""")
        time.sleep(1)
        aws("lambda").invoke(FunctionName="mayfly-load", Payload=b"{}")
        eventually(lambda: run("select sum(n) from v")["rows"] == [["3"]])


def test_functions_take_each_batch_of_events_once(run):
    run("create table t (n int)")

    def post(n):
        return ask(f"tables/{run.schema}.t/events", f'{{"n": {n}}}'.encode(), **{"Idempotency-Key": str(n)})

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(post, [n // 2 for n in range(12)]))
    assert sorted((it["duplicate"], it["rows"]) for it in answers) == [(False, 1)] * 6 + [(True, 1)] * 6
    assert run("select count(*), sum(n) from t")["rows"] == [["6", "15"]]

"""boto3's redshift-data client."""

import datetime
import math
import os
import time
import uuid

import boto3
import botocore.auth
import psycopg
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

WHERE = {"WorkgroupName": "mayfly", "Database": "dev"}
ENDLESS = "select count(*) from generate_series(1, 1000000) a (x), generate_series(1, 1000000) b (y) where x + y < 0"


def client_with(key, secret):
    return boto3.client(
        "redshift-data",
        endpoint_url=f"http://127.0.0.1:{os.environ['MAYFLY_HTTP_PORT']}",
        region_name="eu-west-1",
        aws_access_key_id=key,
        aws_secret_access_key=secret,
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )


@pytest.fixture(scope="module")
def key():
    with psycopg.connect(autocommit=True) as connection:
        return connection.execute("create access key").fetchone()


@pytest.fixture(scope="module")
def api(key):
    return client_with(*key)


def ended(api, started):
    while (state := api.describe_statement(Id=started["Id"]))["Status"] in ("SUBMITTED", "PICKED", "STARTED"):
        time.sleep(0.02)
    return state


def run(api, sql, **more):
    return ended(api, api.execute_statement(Sql=sql, **({} if "SessionId" in more else WHERE), **more))


def rows(api, statement_id):
    pages = api.get_paginator("get_statement_result").paginate(Id=statement_id)
    return [
        [None if "isNull" in field else next(iter(field.values())) for field in record]
        for page in pages
        for record in page["Records"]
    ]


def query(api, sql, **more):
    state = run(api, sql, **more)
    assert state["Status"] == "FINISHED", state
    return rows(api, state["Id"])


def refusal(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    return caught.value.response["Error"]["Code"]


def test_each_type_comes_in_its_field(api):
    state = run(
        api,
        """select 9223372036854775807 as big, 1.50::numeric(5,2), 0.25::float8, true, 'é', null::int,
                  '2024-02-29 01:02:03.5'::timestamp, 'ab'::varbyte, json_parse('{"a": [1]}'), 'NaN'::float8""",
    )
    assert (state["HasResultSet"], state["ResultRows"], state["WorkgroupName"]) == (True, 1, "mayfly")
    result = api.get_statement_result(Id=state["Id"])
    assert result["Records"][0][:-1] == [
        {"longValue": 2**63 - 1},
        {"stringValue": "1.50"},
        {"doubleValue": 0.25},
        {"booleanValue": True},
        {"stringValue": "é"},
        {"isNull": True},
        {"stringValue": "2024-02-29 01:02:03.5"},
        {"stringValue": "YWI="},
        {"stringValue": '{"a":[1]}'},
    ]
    assert math.isnan(float(result["Records"][0][-1]["doubleValue"]))
    described = [(it["name"], it["typeName"], it["precision"], it["scale"]) for it in result["ColumnMetadata"]]
    assert described[:2] == [("big", "int8", 19, 0), ("numeric", "numeric", 5, 2)]


def test_parameters_stay_values(api):
    text = "'; drop table t; -- \\ :n"
    values = [{"name": "text", "value": text}, {"name": "n", "value": "41"}]
    assert query(api, "select :text, :n::int + 1, ':n', 1 where 41 = :n", Parameters=values) == [[text, 42, ":n", 1]]
    for sql in ["select :text", "select :text, :n, :other"]:
        assert refusal(api.execute_statement, Sql=sql, Parameters=values, **WHERE) == "ValidationException"


def test_a_large_result_comes_in_pages_and_a_wide_row_whole(api):
    state = run(api, "select n, repeat('x', 100) from generate_series(1, 30000) g (n) order by n")
    first = api.get_statement_result(Id=state["Id"])
    assert first["TotalNumRows"] == 30000 > len(first["Records"])
    assert [row[0] for row in rows(api, state["Id"])] == list(range(1, 30001))
    assert query(api, "select " + ", ".join(["repeat('y', 60000)"] * 40)) == [["y" * 60000] * 40]


def test_csv_has_one_header(api):
    state = run(api, "select 1 as n, 'a,\"b' as text, false as ok, null as nothing", ResultFormat="CSV")
    assert api.get_statement_result_v2(Id=state["Id"])["Records"] == [
        {"CSVRecords": 'n,text,ok,nothing\r\n1,"a,""b",false,\r\n'}
    ]
    assert refusal(api.get_statement_result, Id=state["Id"]) == "ValidationException"


@pytest.mark.parametrize(
    ("mode", "statuses", "left"),
    [
        ("TRANSACTION", ["FINISHED", "FAILED", "ABORTED"], []),
        ("AUTO_COMMIT", ["FINISHED", "FAILED", "FINISHED"], [1, 3]),
    ],
)
def test_a_failure_in_a_batch(api, mode, statuses, left):
    table = f"batch_{mode}"
    run(api, f"create table {table} (n int)")
    sqls = [f"insert into {table} values ({value}) -- a comment" for value in ["1", "1 / 0", "3"]]
    state = ended(api, api.batch_execute_statement(Sqls=sqls, ExecutionMode=mode, **WHERE))
    assert (state["Status"], state["Error"]) == ("FAILED", "ERROR: division by zero")
    assert [it["Status"] for it in state["SubStatements"]] == statuses
    assert query(api, f"select n from {table} order by 1") == [[n] for n in left]


def test_a_script_is_one_transaction_and_so_is_what_follows_a_commit(api):
    run(api, "create table script (n int)")
    assert run(api, "insert into script values (1); selec 2")["Status"] == "FAILED"
    sqls = ["begin", "insert into script values (2)", "commit", "insert into script values (3)", "select 1 / 0"]
    state = ended(api, api.batch_execute_statement(Sqls=sqls, **WHERE))
    assert [it["Status"] for it in state["SubStatements"]] == ["FINISHED"] * 4 + ["FAILED"]
    assert query(api, "insert into script values (4); select n from script order by 1;") == [[2], [4]]
    assert query(api, "select count(*) from script") == [[2]]


def test_each_statement_of_a_batch_has_its_result(api):
    sqls = ["create table batched (n int)", "insert into batched values (1), (2);", "select sum(n) from batched"]
    state = ended(api, api.batch_execute_statement(Sqls=sqls, **WHERE))
    parts = state["SubStatements"]
    assert [(it["ResultRows"], it["HasResultSet"]) for it in parts] == [(0, False), (2, False), (1, True)]
    assert rows(api, parts[2]["Id"]) == query(api, "select sum(n) from batched") == [[3]]
    assert refusal(api.get_statement_result, Id=parts[1]["Id"]) == "ResourceNotFoundException"
    assert refusal(api.batch_execute_statement, Sqls=["select '", "'"], **WHERE) == "ValidationException"


def test_a_request_sent_twice_runs_once(api):
    run(api, "create table once (n int)")
    states = [run(api, "insert into once values (1)", ClientToken="the same") for _ in range(2)]
    assert states[0]["Id"] == states[1]["Id"]
    assert query(api, "select count(*) from once") == [[1]]


def test_a_kept_session_has_its_transaction_and_temporary_tables(api):
    run(api, "create table kept (n int)")
    run(api, "begin; insert into kept values (0)")
    session = run(api, "create temp table mine as select 7 as n", SessionKeepAliveSeconds=600)["SessionId"]
    failed = ended(api, api.batch_execute_statement(Sqls=["delete from mine", "select 1 / 0"], SessionId=session))
    assert failed["Status"] == "FAILED"
    for sql in ["begin", "insert into kept select n from mine"]:
        assert run(api, sql, SessionId=session)["Status"] == "FINISHED"
    assert query(api, "select n from kept") == []
    run(api, "commit", SessionId=session, SessionKeepAliveSeconds=0)
    assert query(api, "select n from kept") == [[7]]
    assert refusal(api.execute_statement, Sql="select 1", SessionId=session) == "ValidationException"
    assert [it["Status"] for it in api.list_sessions(SessionId=session)["Sessions"]] == ["CLOSED"]


def test_a_statement_is_cancelled(api):
    started = api.execute_statement(Sql=ENDLESS, SessionKeepAliveSeconds=600, **WHERE)
    assert refusal(api.execute_statement, Sql="select 1", SessionId=started["SessionId"]) == "ValidationException"
    assert api.cancel_statement(Id=started["Id"])["Status"]
    assert ended(api, started)["Status"] == "ABORTED"
    assert refusal(api.cancel_statement, Id=started["Id"]) == "ValidationException"
    assert query(api, "select 1", SessionId=started["SessionId"]) == [[1]]


def test_statements_are_listed_newest_first(api):
    ids = [run(api, f"select 1 / {n}", StatementName=f"listed {n}")["Id"] for n in range(4)]

    def listed(**wanted):
        pages = api.get_paginator("list_statements").paginate(StatementName="listed", MaxResults=2, **wanted)
        return [it["Id"] for page in pages for it in page["Statements"]]

    assert (listed(Status="ALL"), listed(Status="FAILED"), listed()) == (ids[::-1], ids[:1], ids[:0:-1])


def test_schemas_tables_and_columns_are_listed(api):
    run(
        api,
        """create schema shop; create table shop.orders (id bigint not null, note varchar(20) default 'none');
           create view shop."open orders" as select id from shop.orders""",
    )
    assert api.list_databases(**WHERE)["Databases"] == ["dev"]
    assert api.list_schemas(SchemaPattern="sh_p%", **WHERE)["Schemas"] == ["shop"]
    assert api.list_schemas(SchemaPattern="' or true --", **WHERE)["Schemas"] == []
    pages = api.get_paginator("list_tables").paginate(SchemaPattern="shop", MaxResults=1, **WHERE)
    assert [page["Tables"] for page in pages] == [
        [{"schema": "shop", "name": "open orders", "type": "VIEW"}],
        [{"schema": "shop", "name": "orders", "type": "TABLE"}],
    ]
    columns = api.describe_table(Schema="shop", Table="orders", **WHERE)["ColumnList"]
    assert [(it["name"], it["typeName"], it["nullable"], it["precision"]) for it in columns] == [
        ("id", "int8", 0, 19),
        ("note", "varchar", 1, 20),
    ]
    assert "none" in columns[1]["columnDefault"]
    assert refusal(api.list_tables, Database="other") == "ValidationException"


def test_a_statement_is_its_users_alone(api):
    run(api, "create user api_boss password disable createuser; create user api_clerk password disable")
    boss, clerk = (client_with(*query(api, f"create access key for {name}")[0]) for name in ["api_boss", "api_clerk"])
    assert query(boss, "select current_user") == query(api, "select current_user", DbUser="api_boss") == [["api_boss"]]
    assert refusal(boss.describe_statement, Id=run(api, "select 1")["Id"]) == "ResourceNotFoundException"
    assert refusal(api.describe_statement, Id=str(uuid.uuid4())) == "ResourceNotFoundException"
    assert (
        query(clerk, "select current_user") == query(api, "select current_user", DbUser="api_clerk") == [["api_clerk"]]
    )
    assert refusal(clerk.execute_statement, Sql="select 1", DbUser="api_boss", **WHERE) == "AccessDeniedException"


def test_a_workgroups_name_selects_it_if_there_is_one(api):
    run(api, "create workgroup api_etl")
    for name, selected in (("api_etl", "api_etl"), ("left-behind", "default")):
        sent = api.execute_statement(Sql="show workgroup", Database="dev", WorkgroupName=name, WaitTimeSeconds=30)
        assert api.get_statement_result(Id=sent["Id"], WaitTimeSeconds=30)["Records"] == [[{"stringValue": selected}]]


def test_only_a_fresh_signature_of_the_whole_request_is_taken(key, monkeypatch):
    assert refusal(client_with("unknown", key[1]).list_databases, **WHERE) == "UnrecognizedClientException"
    assert refusal(client_with(key[0], "wrong").list_databases, **WHERE) == "InvalidSignatureException"

    def change_body(request, **_):
        request.body = request.body.replace(b"select 1", b"select 2")

    def change_operation(request, **_):
        request.headers["X-Amz-Target"] = "RedshiftData.ListDatabases"

    for change in [change_body, change_operation]:
        api = client_with(*key)
        api.meta.events.register("before-send", change)
        assert refusal(api.execute_statement, Sql="select 1", **WHERE) == "InvalidSignatureException"

    earlier = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=20)
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: earlier)
    assert refusal(client_with(*key).list_databases, **WHERE) == "InvalidSignatureException"

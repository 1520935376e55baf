"""External functions, against a stand-in for Lambda's Invoke."""

import json
import threading
from datetime import date
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import servers

REQUESTS, RELEASE = [], threading.Event()


class Invoke(BaseHTTPRequestHandler):
    """A function's name says how it answers. Each gives back its first argument."""

    def do_POST(self):
        name, body = self.path.split("/")[3], self.rfile.read(int(self.headers["Content-Length"]))
        event = json.loads(body, parse_float=Decimal)
        REQUESTS.append(event | {"bytes": len(body)})
        results = [row[0] for row in event["arguments"]]
        status, is_error, answer = 200, False, {"success": True, "num_records": len(results), "results": results}
        if name == "string":
            answer = json.dumps({"results": results})
        elif name == "short":
            answer = {"results": results[1:]}
        elif name == "refuses":
            answer = {"success": False, "error_msg": "no such customer"}
        elif name == "raises":
            is_error, answer = True, {"errorMessage": "division by zero"}
        elif name == "large" and len(results) > 2:
            is_error, answer = True, {"errorType": "Function.ResponseSizeTooLarge"}
        elif name == "missing" or (name == "busy" and len(REQUESTS) < 3):
            status, answer = {"missing": 404, "busy": 429}[name], {"Message": f"it is {name}"}
        elif name == "nothing":
            answer = None
        elif name == "slow":
            RELEASE.wait()
        self.send_response(status)
        if is_error:
            self.send_header("X-Amz-Function-Error", "Unhandled")
        self.end_headers()
        self.wfile.write(json.dumps(answer, default=str).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Invoke) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        with servers.mayfly(AWS_ENDPOINT_URL=f"http://127.0.0.1:{host.server_port}") as db:
            db.rows("create table t as select n::int from generate_series(1, 10) n")
            yield db
            RELEASE.set()
        host.shutdown()


@pytest.fixture
def db(server):
    REQUESTS.clear()
    return server


def define(db, name, types="int", options=""):
    returns = types.split(", ")[0]
    db.rows(
        f"create or replace external function f_{name} ({types}) returns {returns} stable "
        f"lambda '{name}' iam_role default {options}"
    )


def test_a_request_is_redshifts_and_values_come_back_whole(db):
    define(db, "echo", "decimal(38,2), bigint, float8, boolean, varchar, date, super, int")
    values = "123456789012345678901234567890.25, 9223372036854775807, 0.5, true, "
    values += "'é\"\\n', '2031-01-02', json_parse('{\"a\": [1]}'), null"
    assert db.rows(f"select f_echo({values})") == [(Decimal("123456789012345678901234567890.25"),)]
    (request,) = REQUESTS
    assert request["arguments"][0][1:] == [2**63 - 1, 0.5, True, 'é"\n', "2031-01-02", {"a": [1]}, None]
    assert [request[it] for it in ("user", "database", "external_function", "num_records")] == [
        "admin",
        "dev",
        "public.f_echo",
        1,
    ]
    assert {"request_id", "cluster", "query_id"} < set(request)
    for name, literal, value in [
        ("date", "'2031-01-02'", date(2031, 1, 2)),
        ("boolean", "false", False),
        ("varchar", "'null'", "null"),
    ]:
        define(db, "string", name)
        assert db.rows(f"select f_string({literal}::{name}), f_string(null::{name})") == [(value, None)]


def test_it_serves_filters_groups_views_and_tasks_and_is_called_only_by_a_statement_that_runs(db):
    define(db, "same")
    db.rows("create view v as select f_same(n % 2) as odd, n from t where f_same(n) > 2; create table u (n int)")
    db.rows("explain select * from v; explain insert into u values (f_same(1)); prepare p as select f_same(1)")
    assert not REQUESTS
    for fanout in (1, 3, "default"):
        assert db.rows(f"set fanout to {fanout}; select odd, sum(n) from v group by 1 order by 1") == [(0, 28), (1, 24)]
    assert db.rows("select f_same(n % 2), count(*) from t group by 1 order by 1") == [(0, 5), (1, 5)]
    assert db.rows("insert into u values (f_same(4)), (5); update u set n = f_same(n + 1); select sum(n) from u") == [
        (11,)
    ]
    REQUESTS.clear()
    assert db.rows("select sum(case when n > 8 then f_same(n) end) from t") == db.rows(
        "select sum(case when n > 8 then f_same(n) end) from t"
    )
    assert [it["arguments"] for it in REQUESTS] == [[[9], [10]]] * 2


def test_batches_keep_to_their_limits(db):
    define(db, "rows", options="max_batch_rows 3")
    assert db.rows("select sum(n * f_rows(n)) from t") == [(385,)]
    assert sorted(it["num_records"] for it in REQUESTS) == [1, 3, 3, 3]
    for options, count, limit in [("max_batch_size 200 kb", 10, 200 << 10), ("", 200, 5 << 20)]:
        REQUESTS.clear()
        define(db, "wide", "varchar(max)", options)
        rows = f"select n || repeat('é', 30000) as s from generate_series(1, {count}) n"
        query = f"select count(*) from ({rows}) where f_wide(s) = s"
        assert db.rows(query) == [(count,)]
        assert len(REQUESTS) > 2 and limit * 0.8 < max(it["bytes"] for it in REQUESTS) <= limit
    define(db, "large")
    assert db.rows("select sum(n * f_large(n)) from t") == [(385,)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("short", "9 results for 10 rows"),
        ("refuses", "no such customer"),
        ("raises", "division by zero"),
        ("missing", "it is missing"),
        ("nothing", '"results"'),
    ],
)
def test_a_failure_names_the_function_and_the_cause(db, name, cause):
    define(db, name)
    db.fails(f"create table never as select f_{name}(n) from t", "38000", f'"{name}" of public.f_{name}', cause)


def test_a_throttled_call_is_tried_again_and_a_slow_one_times_out(db):
    define(db, "busy", options="retry_timeout 0")
    db.fails("select f_busy(1)", "38000", "it is busy")
    define(db, "busy")
    assert db.rows("select f_busy(1)") == [(1,)] and len(REQUESTS) == 3
    define(db, "slow")
    db.rows("set statement_timeout to 500")
    db.fails("select f_slow(n) from t", "57014", "timeout")
    db.rows("reset statement_timeout")
    threading.Timer(1, db.link.cancel).start()
    db.fails("select f_slow(1)", "57014")


def test_making_one_and_calling_one_each_take_a_grant(db):
    define(db, "kept")
    db.rows("create user ann password disable")
    sql = "create external function f_own (int) returns int stable lambda 'own' iam_role 'arn:aws:iam::1:role/r'"
    for grant, needed in [
        ("usage on language exfunc to ann", "exfunc"),
        ("assumerole on all to ann for external function", "ASSUMEROLE"),
    ]:
        with db.acting_as("ann"):
            db.fails(sql, "42501", needed)
        db.rows(f"grant {grant}")
    with db.acting_as("ann"):
        db.rows(sql)
        db.fails("select f_kept(1)", "42501", "EXECUTE")
    db.fails("create external function f () returns int stable lambda '../other'", "42P13", "LAMBDA")

"""Views of topics: on librdkafka's mock cluster, and on bench/broker.py for what that lacks."""

import json
import random
import ssl
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest
import servers
from confluent_kafka import Producer
from servers import PASSWORD, SECRET, eventually

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from broker import Broker, Partition

SCHEMA = '{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}'
NUMBERS = "select from_varbyte(kafka_value, 'utf8')::int as n from"


@pytest.fixture(scope="module")
def folder():
    with servers.home() as (folder, _):
        yield folder


@pytest.fixture(scope="module")
def db(folder):
    trust, own = {"ca": (folder / "ca.pem").read_text()}, json.loads(SECRET)
    identity = {"certificate": (folder / "cert.pem").read_text(), "privateKey": (folder / "key.pem").read_text()}
    secrets = {"SASL": own | trust, "WRONG": own | trust | {"password": "Guess1234"}, "MTLS": trust | identity}
    secrets["DISTRUSTS"] = own | {"sslmode": "verify-full"}
    with servers.mayfly(**{name: json.dumps(secret) for name, secret in secrets.items()}) as server:
        yield server


@pytest.fixture(scope="module")
def mock(db):
    producer = Producer({"test.mock.num.brokers": 3, "log_level": 0})
    producer_uri = ",".join(f"{it.host}:{it.port}" for it in producer.list_topics(timeout=30).brokers.values())
    db.rows(f"create external schema mock from kafka uri '{producer_uri}' authentication none")
    yield lambda **options: Producer({"bootstrap.servers": producer_uri, "log_level": 0} | options)
    producer.flush()


@pytest.fixture
def partitions(db):
    """Those of the topic of the view `v`."""
    with Broker("t", 2) as broker:
        db.rows(f"create external schema k from kafka uri '{broker.uri}'; create materialized view v as {NUMBERS} k.t")
        yield broker.partitions
        db.rows("drop schema k cascade")


def refreshed(db, view="v"):
    return [n for (n,) in db.rows(f"refresh materialized view {view}; select n from {view} order by n")]


def test_consumers_that_are_killed_and_that_race_leave_each_event_exactly_once(db, mock):
    dice, producer, good, bad = random.Random(4), mock(), [], []
    producer.list_topics("orders", timeout=30)
    db.rows(f"""create materialized view orders json schema '{SCHEMA}' as
        select json_parse(kafka_value) as event, from_varbyte(kafka_key, 'utf8')::int as n from mock.orders""")

    def produce():
        for n in range(len(good) + len(bad), len(good) + len(bad) + 400):
            kinds = [(str(n), json.dumps({"n": n}))] * 30 + [
                (str(n), f"{{{n}"),
                (str(n), f'{{"n": "{n}"}}'),
                ("x", f'{{"n": {n}}}'),
            ]
            key, value = dice.choice(kinds)
            producer.produce("orders", value, key, partition=n % 4)
            good.append(n) if (key, value) == kinds[0] else bad.append(value.encode().hex())
        producer.flush()

    produce()
    started = time.monotonic()
    assert db.process("refresh materialized view orders").wait() == 0
    whole, killed = time.monotonic() - started, 0
    for _ in range(20):
        produce()
        consumers = [db.process("refresh materialized view orders") for _ in range(2)]
        time.sleep(whole * dice.uniform(0.3, 1.6))
        for consumer in consumers:
            consumer.kill()
            killed += consumer.wait() < 0
    produce()
    consumers = [db.process("refresh materialized view orders") for _ in range(2)]
    assert [consumer.wait() for consumer in consumers] == [0, 0] and killed >= 5
    assert db.rows("select n, event.n::int from orders order by n") == [(n, n) for n in good]
    assert sorted(value for (value,) in db.rows("select kafka_value from orders_bad_rows")) == sorted(bad)
    reasons = db.rows("select distinct left(reason, 14) from orders_bad_rows order by 1")
    assert reasons == [("invalid input ",), ("it fails the J",), ("it is not JSON",)]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_an_event_has_redshifts_columns(db, mock, codec):
    producer = mock(**{"compression.type": codec})
    producer.produce(
        codec, b"\xff" * 500, b"key", partition=2, timestamp=86_400_001, headers=[("a", "b"), ("c", b"\xff")]
    )
    producer.produce(codec, None, partition=2, timestamp=1)
    producer.flush()
    db.rows(f'create materialized view "{codec}" as select * from mock."{codec}"; refresh materialized view "{codec}"')
    first, second = db.rows(f'select * exclude refresh_time from "{codec}" where refresh_time is not null order by 2')
    assert first[:6] == (2, 0, "C", datetime(1970, 1, 2, 0, 0, 0, 1000), b"key".hex(), "ff" * 500)
    assert json.loads(first[6]) == [{"key": "a", "value": "b"}, {"key": "c", "hex": "ff"}] and second[4:] == (None,) * 3


def test_aborted_and_open_transactions_are_not_read(db, partitions):
    own = partitions[0]
    own.add([b"1"], producer=1)
    own.add([b"-1", b"-2"], producer=2)
    own.finish(1, commits=True)
    own.finish(2, commits=False)
    own.add([b"2"])
    own.add([b"3"], producer=3)
    own.add([b"4"])
    assert refreshed(db) == [1, 2]
    own.finish(3, commits=True)
    own.add([b"-3"], producer=2)
    own.finish(2, commits=False)
    assert refreshed(db) == [1, 2, 3, 4]
    assert db.rows("select sum(lag) from sys_stream_lag where mv_name = 'v'") == [(0,)]


def test_a_replay_takes_the_place_of_what_the_events_gave(db, partitions):
    for hour, values in enumerate([[b"1", b"x"], [b"2", b"y"], [b"3"]]):
        partitions[0].add(values, hour * 3_600_000)
    partitions[1].add([b"4"], 0)
    assert refreshed(db) == [1, 2, 3, 4]
    for start, left, bad in [
        ("timestamp '1970-01-01 00:30+00'", 2, 1),
        ("offset 4 partition 0", 3, 2),
        ("earliest", 0, 0),
    ]:
        db.rows(f"alter materialized view v replay from {start}")
        assert db.rows("select count(*), (select count(*) from v_bad_rows) from v") == [(left, bad)]
        assert refreshed(db) == [1, 2, 3, 4] and db.rows("select count(*) from v_bad_rows") == [(2,)]
    db.fails("alter materialized view v replay from offset 2", "22023", "partition 1", "0 to 1")
    partitions[1].add([b"5"])
    db.rows("alter materialized view v replay from latest")
    assert refreshed(db) == [1, 2, 3, 4]


def test_new_partitions_are_noticed_and_lost_offsets_are_an_error(db, partitions):
    partitions[0].add([b"1"])
    assert refreshed(db) == [1]
    partitions.append(Partition())
    partitions[2].add([b"2"])
    assert db.rows("select partition_id, lag from sys_stream_lag where mv_name = 'v' order by 1") == [
        (0, 0),
        (1, 0),
        (2, 1),
    ]
    assert refreshed(db) == [1, 2]
    partitions[0].add([b"-1"])
    partitions[0].add([b"3"])
    partitions[0].start = 2
    db.fails("refresh materialized view v", "55000", "offsets 1 to 1 of partition 0", "retention")
    db.rows("alter materialized view v replay from earliest partition 0")
    assert refreshed(db) == [1, 2, 3]
    partitions[0] = Partition()
    for sql in ["refresh materialized view v", "alter materialized view v replay from earliest"]:
        db.fails(sql, "55000", "made anew")
    assert db.rows("select count(*) from v") == [(3,)]


def test_a_server_follows_the_topic_and_views_of_the_view_follow_that(db, partitions):
    db.rows("create materialized view total auto refresh yes as select sum(n) from v")
    db.rows("alter materialized view v auto refresh yes")
    for n in (1, 2, 3):
        partitions[n % 2].add([str(n).encode()])
        eventually(lambda n=n: db.rows("select * from total") == [(n * (n + 1) // 2,)])
    assert db.rows("select last_refresh_type from svv_mv_info where name = 'total'") == [("incremental",)]
    db.rows("alter materialized view v auto refresh no")
    db.rows("vacuum v")
    partitions[0].add([b"4"])
    db.rows("refresh materialized view total cascade")
    assert db.rows("select * from total") == [(10,)]


def test_the_bad_rows_go_where_their_view_goes(db, partitions):
    partitions[0].add([b"1", b"x"])
    assert refreshed(db) == [1]
    db.rows("create user bo password disable; grant usage on schema k to bo")
    db.rows("alter materialized view v rename to old; alter materialized view old owner to bo")
    db.rows(f"create materialized view v as {NUMBERS} k.t; alter materialized view v replay from earliest")
    partitions[0].add([b"y"])
    assert refreshed(db, "old") == [1]
    assert db.rows("select count(*), (select count(*) from v_bad_rows) from old_bad_rows") == [(2, 0)]
    db.rows("create table copy_bad_rows as select * from old_bad_rows; drop materialized view old")
    db.fails("select * from old_bad_rows", "42P01")
    db.fails("alter materialized view v rename to copy", "42P07", "copy_bad_rows")


def test_a_refresh_that_is_rolled_back_has_taken_nothing(db, partitions):
    partitions[0].add([b"1", b"x"])
    assert db.rows("begin; refresh materialized view v; select * from v") == [(1,)]
    assert db.rows("rollback; select count(*) from v_bad_rows") == [(0,)]
    assert refreshed(db) == [1]


def test_an_event_may_give_several_rows_and_one_that_is_too_large_is_kept_in_parts(db, partitions):
    large = bytes(range(256)) * 5000
    partitions[0].add([b"[1, 2]", b"[]", large, b"[3"])
    db.rows("""create materialized view items as
        select item::int as n from (select json_parse(kafka_value) as items from k.t) e, e.items item""")
    assert refreshed(db, "items") == [1, 2]
    parts = db.rows("select kafka_value from items_bad_rows order by kafka_offset, part")
    assert bytes.fromhex("".join(part for (part,) in parts)) == large + b"[3" and len(parts) == 3


def test_a_topic_is_read_only_by_a_view_that_takes_each_event_by_itself_and_only_with_a_grant(db, partitions):
    db.fails("select * from k.t", "0A000", "materialized view")
    db.fails("create view w as select * from k.t", "0A000", "materialized view")
    for query in [
        "select count(*) from k.t",
        "select distinct kafka_key from k.t",
        "select n from k.t, v",
        "select 1 as n from k.t limit 1",
    ]:
        db.fails(f"create materialized view w as {query}", "0A000", "materialized view")
    db.fails("create materialized view w as select * from k.other", "42P01", "other")
    db.fails(
        """alter materialized view v json schema '{"$ref": "http://127.0.0.1:9/schema"}'""", "22023", "JSON Schema"
    )
    db.rows("create user ann password disable")
    with db.acting_as("ann"):
        db.fails(f"create materialized view w as {NUMBERS} k.t", "42501")
        db.rows("create table w_bad_rows (n int)")
    db.fails(f"create materialized view w as {NUMBERS} k.t", "42P07", "w_bad_rows")
    db.rows("grant usage on schema k to ann")
    with db.acting_as("ann"):
        db.rows(f"create materialized view own as {NUMBERS} k.t")
    db.rows("revoke usage on schema k from ann")
    db.fails("refresh materialized view own", "42501")
    with db.acting_as("ann"):
        [(latest, error)] = db.rows("select latest_offset, error_message from sys_stream_lag where mv_name = 'own'")
    assert latest is None and "permission denied" in error


@pytest.mark.parametrize("kind", ["sasl", "mtls"])
def test_brokers_are_reached_over_tls_with_a_password_or_a_certificate(db, folder, kind):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    tls.verify_mode, tls.verify_flags = ssl.CERT_REQUIRED if kind == "mtls" else ssl.CERT_NONE, ssl.VERIFY_DEFAULT
    with Broker("t", 1, tls, ("reader", PASSWORD) if kind == "sasl" else None) as broker:
        broker.partitions[0].add([b"7"])
        db.rows(f"""create external schema {kind} from kafka uri '{broker.uri}'
            authentication {kind} secret_arn 'env:{kind.upper()}'""")
        db.rows(f"create materialized view {kind} as {NUMBERS} {kind}.t")
        assert refreshed(db, kind) == [7]
        for secret, cause in [("WRONG", "wrong password"), ("DISTRUSTS", "certificate")] if kind == "sasl" else []:
            db.rows(f"alter external schema sasl secret_arn 'env:{secret}'")
            assert "Guess" not in db.fails("refresh materialized view sasl", "08006", cause)
        db.rows(f"drop schema {kind} cascade")

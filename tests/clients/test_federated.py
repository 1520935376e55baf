"""Schemas from real Postgres and MariaDB servers, whose own answers are the reference."""

import json
import random
import socket
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
import servers
from servers import PASSWORD, SECRET, eventually

WORDS = [
    "",
    " ",
    "a",
    "A",
    "a ",
    "a\t",
    "b",
    "é",
    "É",
    "o'hara",
    'say "hi"',
    "back\\slash",
    "%_",
    "😀",
    "'; drop table t; --",
]
POSTGRES_TYPES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "numeric(38, 10)": ["-1234567890123456789012345678.0123456789", "0"],
    "numeric": ["0.33333333333333333333", "-123456789012345678"],
    "real": ["3.4028235e38", "0.1"],
    "double precision": ["0.30000000000000004", "'-Infinity'"],
    "char(4)": ["'éééé'", "'abcd'"],
    "varchar(3)": ["'😀😀😀'", "''"],
    "text": ["E'it''s \"so\"\\n\\\\'", "'NULL'"],
    "bytea": ["'\\x00ff27'", "''"],
    "date": ["'0001-01-01'", "'9999-12-31'"],
    "time": ["'23:59:59.999999'", "'00:00'"],
    "timestamp": ["'1969-12-31 23:59:59.999999'", "'2031-02-03'"],
    "timestamptz": ["'2031-03-30 01:30:00.5+05:45'", "'1900-01-01 00:00+00'"],
    "timetz": ["'12:00+00'", "'23:59:59.5+00'"],
}
MYSQL_TYPES = {
    "tinyint(1)": ["-128", "2"],
    "smallint unsigned": ["0", "65535"],
    "mediumint": ["-8388608", "8388607"],
    "int unsigned": ["0", "4294967295"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "bigint unsigned": ["0", "18446744073709551615"],
    "decimal(38, 10)": ["-1234567890123456789012345678.0123456789", "0"],
    "decimal(65, 30)": ["1.5", "-0.00000000000000000001"],
    "float": ["0.5", "-1024"],
    "double": ["0.30000000000000004e0", "1e308"],
    "char(4)": ["'é'", "'abcd'"],
    "varchar(3) character set latin1": ["'éé'", "''"],
    "text": ["'it''s \"so\"\\n\\\\😀'", "'NULL'"],
    "enum('b', 'a')": ["'a'", "'b'"],
    "json": ["'{\"a\": [1]}'", "'null'"],
    "blob": ["x'00ff27'", "''"],
    "year": ["1901", "2155"],
    "date": ["'1000-01-01'", "'9999-12-31'"],
    "datetime(6)": ["'1969-12-31 23:59:59.999999'", "'2031-02-03'"],
}


class Source:
    def __init__(self, schema, quote, cursor, port, ca):
        self.schema, self.quote, self.cursor, self.port, self.ca = schema, quote, cursor, port, ca

    def rows(self, sql, *parameters):
        self.cursor.execute(sql, parameters or None)
        return list(self.cursor.fetchall()) if self.cursor.description else None

    def definition(self, secret="PLAIN"):
        kind = "postgres database 'postgres'" if self.schema == "pg" else "mysql database 'shop'"
        return f"from {kind} uri '127.0.0.1' port {self.port} iam_role default secret_arn 'env:{secret}'"


@pytest.fixture(scope="module")
def sources():
    with servers.postgres() as (link, *own), servers.mariadb() as other:
        yield {"pg": Source("pg", '"', link.cursor(), *own), "my": Source("my", "`", *other)}


@pytest.fixture(scope="module")
def db(sources):
    secret = lambda **more: json.dumps(json.loads(SECRET) | more)  # noqa: E731
    secrets = {f"TLS_{name}": secret(ca=it.ca) for name, it in sources.items()}
    with servers.mayfly(PLAIN=SECRET, WRONG=secret(password="Guess1234"), BROKEN=PASSWORD, **secrets) as server:
        for source in sources.values():
            server.rows(f"create external schema {source.schema} {source.definition()}")
        yield server


@pytest.fixture(params=["pg", "my"])
def source(request, sources):
    return sources[request.param]


def sent(db, sql):
    return [line for (line,) in db.rows(f"explain {sql}") if line.startswith("Remote query")]


def test_each_type_gives_the_sources_values(db, source):
    types = POSTGRES_TYPES if source.schema == "pg" else MYSQL_TYPES
    source.rows(f"create table kinds (id int, {', '.join(f'c{at} {name}' for at, name in enumerate(types))})")
    for row, values in enumerate([*zip(*types.values(), strict=True), ["null"] * len(types)]):
        source.rows(f"insert into kinds values ({row}, {', '.join(values)})")
    shown = lambda value: value.hex() if isinstance(value, bytes) else value  # noqa: E731
    expected = [tuple(map(shown, row)) for row in source.rows("select * from kinds order by id")]
    assert db.rows(f"select * from {source.schema}.kinds order by id") == expected
    db.rows(f"create table kinds_{source.schema} as select * from {source.schema}.kinds")
    assert db.rows(f"select * from kinds_{source.schema} order by id") == expected


def test_types_that_we_lack_are_text_and_values_that_do_not_fit_are_errors(db, sources):
    pg, my = sources.values()
    pg.rows("create type mood as enum ('ok'); create domain price as numeric(5, 2)")
    pg.rows("create table odd (u uuid, j jsonb, a int[], m mood, p price, n numeric, t text, i interval)")
    pg.rows("""insert into odd values ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": 1}', '{1,2}', 'ok', 1.5, 1e-21,
        repeat('x', 70000), '3 days 04:05:06.7')""")
    expected = [("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", '{"a": 1}', "{1,2}", "ok", Decimal("1.50"))]
    assert db.rows("select u, j, a, m, p from pg.odd") == expected
    assert db.rows("create table spans as select i from pg.odd; select * from spans") == [("3 days 04:05:06.7",)]
    db.fails("select n from pg.odd", "22003", 'column "n"', "20 decimal places")
    db.fails("select t from pg.odd", "22001", 'column "t"')
    my.rows("create table odd (f float, b bit(9), t time(1), d date, s timestamp)")
    my.rows("insert into odd values (16777216, 257, '12:30:00.5', '0000-00-00', from_unixtime(86400))")
    assert db.rows("select f::int, b, t, d, s from my.odd") == [
        (16777216, 257, time(12, 30, 0, 500000), None, datetime(1970, 1, 2))
    ]
    assert db.rows("select count(*) from my.odd where d < '2000-01-01'") == [(0,)]
    assert db.rows("select count(*) from my.odd where d is null") == [(1,)]


def test_padding_domains_and_negative_times_keep_their_meaning(db, sources):
    pg, my = sources.values()
    pg.rows("create domain whole as numeric(3); create domain tally as whole; create table kept (c char(4), n tally)")
    pg.rows("insert into kept values ('a', 10), ('a', 9)")
    query = "select c || '|', len(c), max(n) from pg.kept where c like 'a' group by c"
    assert db.rows(query) == [("a|", 1, 10)]
    my.rows("create table kept as select time '-01:00:00' as span")
    db.fails("select * from my.kept", "22007", 'column "span"')


def test_names_may_have_quotes_and_capitals(db, source):
    name = lambda text: source.quote + text.replace(source.quote, 2 * source.quote) + source.quote  # noqa: E731
    table, column = 'It\'s "a" `Table`', "Col\"um`n'\\"
    source.rows(f"create table {name(table)} ({name(column)} int, {name('UserId')} int, {name('select')} int)")
    source.rows(f"insert into {name(table)} values (1, 2, 3), (4, 5, 6)")
    table, column = (f'''"{it.replace('"', '""')}"''' for it in (table, column))
    query = f'select "UserId", "select" from {source.schema}.{table} where {column} = 4'
    assert db.rows(query) == [(5, 6)]
    assert db.rows(f"set enable_case_sensitive_identifier to on; {query}") == [(5, 6)]
    db.rows("reset enable_case_sensitive_identifier")


def test_a_filter_keeps_the_rows_that_it_keeps_of_a_table_of_ours(db, source):
    dice, moment = random.Random(9), "timestamp" if source.schema == "pg" else "datetime(6)"
    days = [date(2031, 1, 1) + timedelta(days) for days in range(3)]
    values = {
        "n": [-1, 0, 7],
        "p": [Decimal("0.10"), Decimal("-2.55")],
        "f": [0.1, -0.0],
        "s": WORDS,
        "d": days,
        "t": days,
    }
    source.rows(
        f"create table mixed (id int, n int, p decimal(6, 2), f double precision, s varchar(30), d date, t {moment})"
    )
    for row in range(80):
        source.rows(
            "insert into mixed values (%s, %s, %s, %s, %s, %s, %s)",
            row,
            *(dice.choice([*it, None]) for it in values.values()),
        )
    remote, own = f"{source.schema}.mixed", f"mixed_{source.schema}"
    db.rows(f"create table {own} as select * from {remote}")

    def literal(column):
        value = dice.choice(values[column] + {"n": [2**40, 0.5], "p": [0.101, 3]}.get(column, []))
        return str(value) if column in "npf" else "'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"

    def condition(depth):
        column, sign = dice.choice("npfsssdt"), dice.choice(["=", "<>", "<", ">=", "is distinct from"])
        if depth and dice.random() < 0.5:
            both = dice.choice([" and ", " or "]).join(condition(depth - 1) for _ in range(2))
            return f"{dice.choice(['', 'not'])} ({both})"
        listed = ", ".join(dice.choice([literal(column)] * 9 + ["null"]) for _ in range(dice.choice([1, 5])))
        forms = [f"{sign} {literal(column)}"] * 4 + [f"in ({listed})", f"not in ({listed})", "is null", "is not null"]
        return f"{column} {dice.choice(forms)}"

    pushed = 0
    for where in (condition(2) for _ in range(120)):
        query = f"select id from {{}} where {where} order by id"
        assert db.rows(query.replace("{}", remote, 1)) == db.rows(query.replace("{}", own, 1)), where
        pushed += any("WHERE" in line for line in sent(db, query.replace("{}", remote, 1)))
    assert pushed > 50
    (query,) = sent(db, f"select id from {remote} where n > 0 and s = 'o''hara' limit 3")
    assert query.startswith(f"Remote query: SELECT {source.quote}id{source.quote} FROM") and query.endswith("LIMIT 3")
    assert "hara" not in query and "LIMIT" not in sent(db, f"select id from {remote} where s like 'a%' limit 3")[0]


def test_many_rows_are_joined_with_ours_by_several_tasks(db, sources):
    sources["pg"].rows("create table big as select n, repeat(n::text, 20) as pad from generate_series(1, 60000) n")
    sources["my"].rows("create table small as select seq as n from seq_1_to_10")
    db.rows("create table ours as select n::int from generate_series(1, 20) n")
    query = "select count(*), sum(n), sum(length(pad)) from pg.big join ours using (n) left join my.small using (n)"
    assert db.rows(query) == db.rows(f"set fanout to 3; {query}") == [(20, 210, 620)]
    assert db.rows("select count(*), (select count(*) from my.small) from pg.big") == [(60000, 10)]
    db.rows("reset fanout")
    assert not [it for it in Path(db.folder).glob("temp/**/*") if it.is_file()]


def test_a_materialized_view_is_a_copy_that_is_made_again_on_a_schedule(db, source):
    source.rows("create table live (a int, n int)")
    source.rows("insert into live values (0, 1)")
    view, live = f"copy_{source.schema}", f"{source.schema}.live"
    db.rows(f"create view {view}_now as select n from {live}; create materialized view {view} as select n from {live}")
    assert db.rows(f"select * from {view}_now") == [(1,)]
    source.rows("update live set n = 2")
    source.rows("alter table live drop column a")
    assert db.rows(f"select n, (select * from {view}_now) from {view}") == [(1, 2)]
    db.rows(f"alter materialized view {view} auto refresh yes every 1 second")
    eventually(lambda: db.rows(f"select * from {view}") == [(2,)])
    assert "EVERY 1 SECONDS" in db.rows(f"show view {view}")[0][0]
    db.rows(f"alter materialized view {view} auto refresh no")
    source.rows("alter table live " + ("alter n type text" if source.schema == "pg" else "modify n text"))
    db.fails(f"refresh materialized view {view}", "42804", "create the view again")
    assert db.rows(f"select * from {view}") == [(2,)]
    db.fails(f"drop schema {source.schema}", "2BP01", view)


def test_it_is_read_only_and_takes_a_grant(db, source):
    source.rows("create table guarded (n int)")
    name, user = f"{source.schema}.guarded", f"ann_{source.schema}"
    for sql in ["insert into {} values (1)", "delete from {}", "drop table {}", "create table {}2 (n int)"]:
        db.fails(sql.format(name), "0A000", "read-only")
    db.fails(f"select * from {name}2", "42P01", f"{name}2")
    db.rows(f"create user {user} password disable; grant create on database dev to {user}")
    listed = (
        f"select tablename, columnname, external_type from svv_external_columns where schemaname = '{source.schema}'"
    )
    with db.acting_as(user):
        db.fails(f"select * from {name}", "42501")
        db.fails(f"create external schema own {source.definition()}", "42501")
        db.fails(f"alter external schema {source.schema} port 1", "42501")
        assert db.rows(listed) == []
    db.rows(f"grant usage on schema {source.schema} to {user}")
    with db.acting_as(user):
        assert db.rows(f"create view v_{user} as select * from {name}; select * from v_{user}") == []
        assert ("guarded", "n", "int") in db.rows(listed)
    db.rows(f"revoke usage on schema {source.schema} from {user}")
    with db.acting_as(user):
        db.fails(f"select * from v_{user}", "42501")


def test_the_catalog_lists_its_tables_and_asks_only_the_servers_that_a_query_wants(db, source):
    name, schema = "Listed", source.schema
    source.rows('create table "Listed" (n int, "Word" varchar(3))'.replace('"', source.quote))
    columns = [("n", "integer"), ("word", "character varying")]
    assert [(row[3], row[7]) for row in db.rows(f"show columns from table {schema}.listed")] == columns
    assert [row[2:4] for row in db.rows(f"show tables from schema {schema} like 'L%'")] == [(name, "EXTERNAL TABLE")]
    db.fails(f"show columns from table {schema}.unlisted", "42P01")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0)
        db.rows(f"create external schema gone {source.definition()}")
        db.rows(f"alter external schema gone port {listener.getsockname()[1]}")
        for view, column in [("svv_columns", "table_schema"), ("svv_all_columns", "schema_name")]:
            query = (
                f"select column_name, data_type from {view} where {column} like '{schema}' and table_name = '{name}'"
            )
            assert db.rows(f"{query} order by ordinal_position") == columns
        with pytest.raises(BlockingIOError):
            listener.accept()
    for view in ["svv_tables", "svv_all_tables"]:
        assert db.rows(f"select count(*) > 0 from {view} where table_name = '{name}'") == [(True,)]
    assert db.rows(f"select count(*) from svv_columns, svv_redshift_columns r where r.table_name = '{name}'") == [(0,)]
    for sql in ["show tables from schema gone", "select * from svv_external_tables where schemaname = 'gone'"]:
        db.fails(sql, "08006", '"gone"')
    db.rows("drop schema gone")


def test_tls_is_verified_and_no_failure_shows_the_secret(db, source):
    source.rows("create table safe as select 1 as n")
    own, other = f"tls_{source.schema}", {"pg": "my", "my": "pg"}[source.schema]
    db.rows(f"create external schema {own} {source.definition(f'TLS_{source.schema}')}")
    assert db.rows(f"select * from {own}.safe") == [(1,)]
    for secret, cause in [
        (f"TLS_{other}", '"ca"'),
        ("WRONG", "reader"),
        ("BROKEN", "must be JSON"),
        ("UNSET", "environment"),
    ]:
        db.rows(f"alter external schema {own} secret_arn 'env:{secret}'")
        message = db.fails(f"select * from {own}.safe", "08006", own, cause)
        assert "word1" not in message and "Guess" not in message


def test_a_slow_or_silent_server_is_given_up(db, sources):
    sources["pg"].rows("create view slow as select pg_sleep(600)::text as nothing")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        db.rows(f"create external schema silent {sources['my'].definition()} port {silent.getsockname()[1]}")
        db.fails("select * from silent.t", "08006", "no answer in 15 seconds")
    with pytest.raises(Exception, match="statement timeout"):
        db.rows("set statement_timeout to 1000; select * from pg.slow")
    db.rows("reset statement_timeout; drop schema silent")
    busy = "select 1 from pg_stat_activity where usename = 'reader'"
    eventually(lambda: not sources["pg"].rows(busy))

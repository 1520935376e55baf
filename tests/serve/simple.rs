//! The simple protocol.

use super::Server;
use super::raw::message;

#[test]
fn columns_have_their_types_and_modifiers() {
    let server = Server::start();
    let mut client = server.client();
    client.rows(
        "create table t (a smallint, b int, c bigint, d numeric(7, 2), e real, f float8, g bool, h char(3), i varchar(9),
           j date, k time, l timetz, m timestamp, n timestamptz, o varbyte(5))",
    );
    assert_eq!(
        client.query("select * from t"),
        "columns a:21,b:23,c:20,d:1700(458758),e:700,f:701,g:16,h:1042(7),i:1043(13),\
         j:1082,k:1083,l:1266,m:1114,n:1184,o:6551(9); SELECT 0; ready I"
    );
    assert_eq!(client.query("insert into t (h, i) values ('x', '')"), "INSERT 0 1; ready I");
    assert_eq!(client.rows("select a, h, i from t"), ["NULL|x  |"]);
    assert_eq!(client.query(" ; -- nothing"), "empty; ready I");
    assert_eq!(client.send(&[&message(b'Q', &[b"select '\xf0\x9f\x98'\0"])]).answer(), "ERROR 22021; ready I");
}

#[test]
fn the_statements_of_one_message_are_one_transaction() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(client.query("create table t (a int); insert into t values (1)"), "CREATE TABLE; INSERT 0 1; ready I");
    for (sql, answer) in [
        ("insert into t values (2); select 1 / 0; insert into t values (3)", "INSERT 0 1; ERROR 22012; ready I"),
        (
            "insert into t values (4); commit; insert into t values (5); select 1 / 0",
            "INSERT 0 1; COMMIT; INSERT 0 1; ERROR 22012; ready I",
        ),
        ("insert into t values (6); rollback; insert into t values (7)", "INSERT 0 1; ROLLBACK; INSERT 0 1; ready I"),
        ("insert into t values (8); commit; selec", "ERROR 42601; ready I"),
        ("insert into t values (9); begin; insert into t values (10)", "INSERT 0 1; BEGIN; INSERT 0 1; ready T"),
        ("begin", "WARNING 25001; BEGIN; ready T"),
        ("select 1 / 0; rollback", "ERROR 22012; ready E"),
        ("select 1", "ERROR 25P02; ready E"),
        ("commit", "ROLLBACK; ready I"),
        ("commit", "WARNING 25P01; COMMIT; ready I"),
        ("insert into t values (11); vacuum t", "INSERT 0 1; ERROR 25001; ready I"),
        ("vacuum t; analyze t", "ERROR 25001; ready I"),
        ("vacuum t", "VACUUM; ready I"),
    ] {
        assert_eq!(client.query(sql), answer, "{sql}");
    }
    assert_eq!(server.client().rows("select a from t order by a"), ["1", "4", "7"]);
}

#[test]
fn a_commit_that_loses_a_race_ends_its_transaction() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    client.rows("create table t (a int)");
    client.rows("begin; insert into t select count(*) from t");
    other.rows("insert into t values (5)");
    assert_eq!(client.query("commit"), "ERROR 40001; ready I");
    assert_eq!(client.rows("select a from t"), ["5"]);
}

#[test]
fn the_client_is_told_when_a_setting_changes_and_when_that_is_undone() {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(client.query("begin; set timezone to 'Asia/Tokyo'"), "BEGIN; SET; TimeZone=Asia/Tokyo; ready T");
    assert_eq!(client.rows("select timestamptz '2030-01-01 00:00+00'"), ["2030-01-01 09:00:00+09"]);
    assert_eq!(client.query("rollback"), "ROLLBACK; TimeZone=UTC; ready I");
    assert_eq!(client.query("set fanout to 2"), "SET; ready I");
}

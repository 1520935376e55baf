//! The extended protocol.

use mayfly_warehouse::{RowSink, Rows, Warehouse};

use super::Server;
use super::raw::{FLUSH, bind, close, describe, execute, parse, run};
use crate::command::Sandbox;
use crate::harness::{Db, block_on};

/// More rows than could ever be sent. They are alike, since they come in no order.
const BOTTOMLESS: &str = "select sign(n)::bigint as n from generate_series(1, 1000000000000000) g(n)";

#[test]
fn a_statement_is_described_and_run_in_text_and_binary() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table t (a int, d numeric(9, 3)); insert into t values (1, -12345.6), (2, 0), (3, 0.05)");
    let answer = client.batch(&[&parse("s", "select a, d from t where a = $1", &[]), &describe("Ss")]);
    assert_eq!(answer, "parsed; takes 23; columns a:23,d:1700(589831); ready I");
    assert_eq!(
        client.batch(&[&bind("", "s", 0, &[b"1"]), &execute("", 0)]),
        "bound; row 1|-12345.600; SELECT 1; ready I"
    );
    for (a, d) in [(1, "00030001400000030001 0929 1770"), (2, "0000000000000003"), (3, "0001ffff0000000301f4")] {
        assert_eq!(
            client.batch(&[&bind("p", "s", 1, &[&[0, 0, 0, a]]), &describe("Pp"), &execute("p", 0)]),
            format!(
                "bound; columns a:23b,d:1700(589831)b; row 0x0000000{a}|0x{}; SELECT 1; ready I",
                d.replace(' ', "")
            )
        );
    }
    assert_eq!(
        client.batch(&[&bind("", "s", 0, &[b"1"]), &describe("P")]),
        "bound; columns a:23,d:1700(589831); ready I"
    );
    let insert = [parse("", "insert into t values ($1, $2)", &[20]), describe("S"), bind("", "", 0, &[b"4", b"1"])];
    let answer = client.batch(&[&insert.concat(), &describe("P"), &execute("", 0)]);
    assert_eq!(answer, "parsed; takes 20,1700; no data; bound; no data; INSERT 0 1; ready I");
    let empty = [parse("", "", &[]), bind("", "", 0, &[]), describe("P"), execute("", 0)];
    assert_eq!(client.batch(&[&empty.concat()]), "parsed; bound; no data; empty; ready I");
}

#[test]
fn values_are_sent_as_the_types_that_were_described_or_not_at_all() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table t as select 1 as a, 2 as b");
    let star = [bind("", "s", 1, &[]), execute("", 0)].concat();
    client.batch(&[&parse("s", "select * from t", &[]), &describe("Ss")]);
    for changed in ["1::bigint as a, 2 as b", "1 as b, 2 as a", "1 as a"] {
        server.client().rows(&format!("drop table t; create table t as select {changed}"));
        assert_eq!(client.batch(&[&star]), "bound; ERROR 0A000; ready I", "{changed}");
    }
    let answer = client.batch(&[&parse("sum", "select 1 + $1 as n", &[]), &describe("Ssum")]);
    assert_eq!(answer, "parsed; takes 23; columns n:23; ready I");
    assert_eq!(client.batch(&[&bind("", "sum", 0, &[b"2"]), &execute("", 0)]), "bound; row 3; SELECT 1; ready I");
    for unfit in ["0.5", "5000000000"] {
        let answer = client.batch(&[&bind("", "sum", 0, &[unfit.as_bytes()]), &execute("", 0)]);
        assert!(answer.starts_with("bound; ERROR"), "{answer}");
    }
}

#[test]
fn what_comes_before_one_sync_is_one_transaction_and_an_error_skips_the_rest() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table t (a int)");
    let insert = |value: &str| run(&format!("insert into t values ({value})"));
    let answer = client.batch(&[&insert("1"), &insert("1 / 0"), &insert("2")]);
    assert_eq!(answer, "parsed; bound; INSERT 0 1; parsed; bound; ERROR 22012; ready I");
    assert_eq!(
        client.batch(&[&insert("3"), &parse("", "selec", &[])]),
        "parsed; bound; INSERT 0 1; ERROR 42601; ready I"
    );

    client.send(&[&insert("4"), FLUSH]);
    assert_eq!([client.next(), client.next(), client.next()], ["parsed", "bound", "INSERT 0 1"]);
    assert_eq!(server.client().rows("select count(*) from t"), ["0"]);
    assert_eq!(client.batch(&[&insert("5")]), "parsed; bound; INSERT 0 1; ready I");
    assert_eq!(server.client().rows("select a from t order by a"), ["4", "5"]);

    assert_eq!(client.batch(&[&run("vacuum t")]), "parsed; bound; VACUUM; ready I");
    assert_eq!(
        client.batch(&[&run("vacuum t"), &insert("6")]),
        "parsed; bound; VACUUM; parsed; bound; INSERT 0 1; ready I"
    );
    assert!(client.batch(&[&insert("7"), &run("vacuum t")]).ends_with("ERROR 25001; ready I"));
}

#[test]
fn a_statement_that_stands_alone_is_run_again_when_it_loses_a_race() {
    let server = Server::start();
    server.client().rows("create table t as select 0 as n");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut client = server.client();
                for _ in 0..5 {
                    assert_eq!(
                        client.batch(&[&run("update t set n = n + 1"), FLUSH]),
                        "parsed; bound; UPDATE 1; ready I"
                    );
                }
            });
        }
    });
    assert_eq!(server.client().rows("select n from t"), ["15"]);
}

#[test]
fn a_portal_gives_as_many_rows_as_are_asked_for_and_makes_no_more() {
    let server = Server::start();
    let mut client = server.client();
    let open = [parse("", BOTTOMLESS, &[]), bind("p", "", 0, &[]), execute("p", 2)].concat();
    assert_eq!(client.batch(&[&open]), "parsed; bound; row 1; row 1; suspended; ready I");
    assert_eq!(client.batch(&[&execute("p", 1)]), "ERROR 34000; ready I");

    client.rows("create table t (a int)");
    for (closing, value) in [(close("Pp"), 1), (Vec::new(), 2)] {
        client.rows(&format!("begin; insert into t values ({value})"));
        assert!(client.batch(&[&open]).ends_with("suspended; ready T"));
        assert_eq!(client.batch(&[&describe("Pp"), &execute("p", 1)]), "columns n:20; row 1; suspended; ready T");
        assert!(client.batch(&[&closing, &run("commit")]).ends_with("COMMIT; ready I"));
    }
    assert_eq!(client.rows("select sum(a) from t"), ["3"]);
}

#[test]
fn a_portal_that_has_failed_unseen_fails_a_commit_but_not_a_rollback() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    client.rows("create table t (a int)");
    for (end, answer) in [("commit", "ERROR 57014; ready I"), ("rollback", "ROLLBACK; ready I")] {
        client.rows("begin; lock t; insert into t values (1); set local statement_timeout to 2000");
        client.batch(&[&parse("", BOTTOMLESS, &[]), &bind("p", "", 0, &[]), &execute("p", 1)]);
        // The lock is freed when the portal runs out of time.
        other.rows("lock t; select 1");
        assert_eq!(client.query(end), answer);
    }
    assert_eq!(client.rows("select count(*) from t"), ["0"]);
}

#[test]
fn portals_take_turns_and_each_keeps_the_rows_that_it_began_with() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table t as select n from generate_series(1, 20000) g(n)");
    client.rows("begin");
    client.batch(&[&parse("s", "select n from t order by n", &[]), &bind("p", "s", 0, &[]), &bind("q", "s", 0, &[])]);
    let answer = client.batch(&[&execute("p", 1), &execute("q", 2), &execute("p", 1)]);
    assert_eq!(answer, "row 1; suspended; row 1; row 2; suspended; row 2; suspended; ready T");
    assert_eq!(client.query("delete from t"), "DELETE 20000; ready T");
    for portal in ["p", "q"] {
        let rows: String = (3..=20000).map(|n| format!("row {n}; ")).collect();
        assert_eq!(client.batch(&[&execute(portal, 0), &execute(portal, 0)]), rows + "SELECT 19998; SELECT 0; ready T");
    }
}

#[test]
fn what_a_closed_portal_has_read_counts_at_the_commit() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table seen as select n from generate_series(1, 20000) g(n); create table log (a int)");
    client.rows("begin; insert into log values (1)");
    client.batch(&[&parse("", "select n from seen", &[]), &bind("p", "", 0, &[]), &execute("p", 1), &close("Pp")]);
    server.client().rows("delete from seen");
    assert_eq!(client.query("commit"), "ERROR 40001; ready I");
}

#[test]
fn misuse_is_an_error_that_the_connection_survives() {
    let server = Server::start();
    let mut client = server.client();
    client.batch(&[&parse("s", "select $1::int", &[23]), &parse("set", "set fanout to 2", &[])]);
    let (one, set) = (bind("p", "s", 0, &[b"1"]), bind("", "set", 0, &[]));
    let cases: [(&[&[u8]], &str); 13] = [
        (&[&parse("s", "select 1", &[])], "42P05"),
        (&[&parse("", "select 1; select 2", &[])], "42601"),
        (&[&parse("bad", "select * from nowhere", &[]), &describe("Sbad")], "42P01"),
        (&[&describe("Sbad")], "26000"),
        (&[&describe("Pnone")], "34000"),
        (&[&one, &one], "42P03"),
        (&[&bind("", "s", 0, &[])], "08P01"),
        (&[&bind("", "s", 2, &[b"1"])], "08P01"),
        (&[&bind("", "s", 1, &[b"123"])], "22P03"),
        (&[&bind("", "s", 0, &[b"\xff"])], "22021"),
        (&[&bind("", "s", 0, &[b"1'; drop table t"]), &execute("", 0)], "22P02"),
        (&[&parse("", "select $1", &[600]), &bind("", "", 1, &[b"point"])], "0A000"),
        (&[&set, &execute("", 0), &execute("", 0)], "55000"),
    ];
    for (messages, state) in cases {
        let answer = client.batch(messages);
        assert!(answer.ends_with(&format!("ERROR {state}; ready I")), "{state}: {answer}: {}", client.error);
    }
    client.rows("begin");
    assert_eq!(client.batch(&[&describe("Snone")]), "ERROR 26000; ready E");
    assert_eq!(client.batch(&[&run("rollback")]), "parsed; bound; ROLLBACK; ready I");
}

#[test]
fn statements_and_portals_are_limited_and_can_be_deallocated() {
    let server = Server::start();
    let mut client = server.client();
    let statements: Vec<_> = (0..=10_000).flat_map(|number| parse(&format!("s{number}"), "", &[])).collect();
    assert_eq!(client.batch(&[&statements]), "parsed; ".repeat(10_000) + "ERROR 54000; ready I");
    let portals: Vec<_> = (0..=1000).flat_map(|number| bind(&format!("p{number}"), "s0", 0, &[])).collect();
    assert_eq!(client.batch(&[&portals]), "bound; ".repeat(1000) + "ERROR 54000; ready I");

    assert_eq!(client.query("deallocate s1"), "DEALLOCATE; ready I");
    assert_eq!(client.query("deallocate s1"), "ERROR 26000; ready I");
    assert_eq!(
        client.batch(&[&close("Ss2"), &close("Snone"), &describe("Ss2")]),
        "dropped; dropped; ERROR 26000; ready I"
    );
    assert_eq!(client.batch(&[&describe("Ss3")]), "takes ; no data; ready I");
    assert!(client.batch(&[&run("deallocate all"), &describe("Ss3")]).ends_with("ERROR 26000; ready I"));
}

#[test]
fn a_write_that_commits_is_reported_as_done_though_rows_were_described() {
    let server = Server::start();
    let mut client = server.client();
    client.rows("create table t (a int); prepare z as select 1 as a");
    let answer = client.batch(&[&parse("s", "execute z", &[]), &describe("Ss")]);
    assert_eq!(answer, "parsed; takes ; columns a:23; ready I");
    client.rows("deallocate z; prepare z as insert into t values (1)");
    let (bind, execute) = (bind("", "s", 0, &[]), execute("", 0));
    assert_eq!(client.batch(&[&bind, &execute]), "bound; INSERT 0 1; ready I");
    assert_eq!(client.batch(&[&bind, &describe("P"), &execute]), "bound; no data; INSERT 0 1; ready I");
    assert_eq!(client.rows("select count(*) from t"), ["2"]);
}

#[test]
fn rows_that_wait_for_their_client_count_against_the_memory_limit() {
    let server = Server::start_in(Sandbox::new(), &["--memory-limit", "64MB"]);
    let (mut first, mut second) = (server.client(), server.client());
    // One batch of 20 MB, where all statements share 32.
    let wide = "select n, repeat('x', 50000) || n from generate_series(1, 400) g(n)";
    let open = [run("begin"), parse("", wide, &[]), bind("p", "", 0, &[]), execute("p", 1)].concat();
    assert!(first.batch(&[&open]).ends_with("suspended; ready T"));
    assert!(second.batch(&[&open]).ends_with("ERROR 53200; ready E"));
    assert_eq!(second.rows("rollback; select 1"), ["1"]);

    // This moves the first one's rows to a file.
    first.rows("select 1");
    assert!(second.batch(&[&open]).ends_with("suspended; ready T"));
    let rest: String = (2..=400).map(|n| format!("row {n}|{}{n}; ", "x".repeat(50000))).collect();
    for client in [&mut first, &mut second] {
        assert!(client.batch(&[&execute("p", 0)]) == format!("{rest}SELECT 399; ready T"));
    }
}

#[test]
fn waiting_rows_are_taken_in_pieces_of_bounded_size() {
    struct Pieces(Warehouse, Vec<usize>);

    #[async_trait::async_trait]
    impl RowSink for Pieces {
        async fn rows(&mut self, rows: Rows) -> mayfly_catalog::Result<()> {
            let mut waiting = Some(self.0.hold(rows)?);
            while let Some((piece, rest)) = waiting.map(|rows| rows.take(4, 2500)) {
                self.1.push(piece.len());
                waiting = rest;
            }
            Ok(())
        }
    }

    let db = Db::new();
    for (width, sizes) in [(1, &[4, 2][..]), (1000, &[2; 3]), (5000, &[1; 6])] {
        let sql = format!("select repeat('x', {width}) || n from generate_series(1, 6) g(n)");
        let (warehouse, mut pieces) = (db.warehouse.clone(), Pieces(db.warehouse.clone(), Vec::new()));
        let pieces = block_on(async move {
            warehouse.execute(&mut Default::default(), &sql, &mut pieces, &Default::default()).await.unwrap();
            pieces
        });
        assert_eq!(pieces.1, sizes, "{width}");
    }
}

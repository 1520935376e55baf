//! Many clients at once.

use super::Server;
use super::raw::{Client, FLUSH, SYNC, bind, execute, parse};
use crate::command::Sandbox;

/// Its hash table takes a good part of the server's memory.
const JOIN: &str = "select count(*), max(a.pad), max(b.pad) from t a join t b on a.n = b.n";

/// No query over its table `t` is small enough to pass the queue by.
fn cramped_server() -> Server {
    let sandbox = Sandbox::new();
    sandbox.json("create table t as select n, md5(n) || repeat('x', 170) as pad from generate_series(1, 10000) g(n)");
    Server::start_in(sandbox, &["--memory-limit", "16MB"])
}

fn uncached(server: &Server) -> Client {
    let mut client = server.client();
    client.rows("set enable_result_cache_for_session to off");
    client
}

#[test]
fn queries_that_do_not_fit_together_all_finish() {
    let server = cramped_server();
    let expected = uncached(&server).rows(JOIN);
    assert!(expected[0].starts_with("10000|"));
    let clients: Vec<_> = (0..64).map(|_| uncached(&server)).collect();
    std::thread::scope(|scope| {
        for mut client in clients {
            let expected = &expected;
            scope.spawn(move || assert_eq!(client.rows(JOIN), *expected));
        }
    });
}

#[test]
fn portals_that_wait_for_their_clients_hold_up_nobody() {
    let server = cramped_server();
    let mut idlers: Vec<_> = (0..20).map(|_| uncached(&server)).collect();
    for idler in &mut idlers {
        let sql = "select n from t where pad <> ''";
        idler.send(&[&parse("", sql, &[]), &bind("", "", 0, &[]), &execute("", 1), FLUSH]);
        while idler.next() != "suspended" {}
    }
    assert_eq!(uncached(&server).rows("select count(distinct left(pad, 32)) from t"), ["10000"]);
    assert!(idlers[0].batch(&[&execute("", 0)]).ends_with("SELECT 9999; ready I"));
}

#[test]
fn a_waiting_statement_can_be_canceled_or_time_out_and_small_ones_pass_it() {
    let server = cramped_server();
    let endless =
        "select max(length(pad) + g.n) from (select max(pad) as pad from t) x, generate_series(1, 10000000000) g(n)";
    // Far more than any machine has places.
    let crowd = 12 + std::thread::available_parallelism().unwrap().get() / 4;
    let mut clients: Vec<_> = (0..crowd).map(|_| uncached(&server)).collect();
    let mut other = uncached(&server);
    for client in &mut clients {
        client.send(&[&parse("", endless, &[]), &bind("", "", 0, &[]), FLUSH, &execute("", 0), SYNC]);
        assert_eq!([client.next(), client.next()], ["parsed", "bound"]);
    }
    assert_eq!(other.rows("select max(n) from generate_series(1, 3) g(n)"), ["3"]);
    other.rows("set statement_timeout to 500");
    assert_eq!(other.query(JOIN), "ERROR 57014; ready I");
    for client in clients.iter_mut().rev() {
        server.cancel(client.pid, client.key);
        assert_eq!(client.answer(), "ERROR 57014; ready I");
    }
    other.rows("reset statement_timeout");
    assert_eq!(other.rows(JOIN).len(), 1);
}

#[test]
fn connections_share_cached_results_through_portals() {
    let server = cramped_server();
    let (mut first, mut second) = (server.client(), server.client());
    let ask = |client: &mut Client, bound: &[u8]| {
        let sql = "select n from t where n <= $1 order by n desc";
        client.batch(&[&parse("", sql, &[23]), &bind("", "", 0, &[bound]), &execute("", 1), &execute("", 0)])
    };
    let answer = ask(&mut first, b"3");
    assert_eq!(answer, "parsed; bound; row 3; suspended; row 2; row 1; SELECT 2; ready I");
    // Only the cache can answer now: the server has not scanned the table in a way that keeps its columns.
    server.sandbox.files("warehouse/data").iter().for_each(|file| _ = server.sandbox.write(file, ""));
    assert_eq!(ask(&mut second, b"3"), answer);
}

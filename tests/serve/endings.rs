//! How statements and connections are cut short.

use super::raw::{Client, ENDLESS, FLUSH, SYNC, bind, execute, message, parse, query, run};
use super::{Server, eventually};

/// It holds a lock, a row that is not committed, and a temporary table.
fn busy_client(server: &Server) -> Client {
    let mut client = server.client();
    client.rows("create table if not exists t (a int); create temp table scratch as select 1 as a");
    client.rows("begin; lock t; insert into t values (1)");
    client
}

/// The connection has gone, and has left no row, no lock and no file.
#[track_caller]
fn assert_cleared(server: &Server, witness: &mut Client, pid: u32) {
    eventually(|| witness.rows(&format!("select pg_cancel_backend({pid})")) == ["0"]);
    assert_eq!(witness.rows("set statement_timeout to 14000; lock t; select count(*) from t"), ["0"]);
    assert_eq!(server.sandbox.files("warehouse/temp"), [""; 0]);
}

/// Returns once the server has got to the statement.
fn start_endless(client: &mut Client) {
    client.send(&[&parse("", ENDLESS, &[]), &bind("", "", 0, &[]), FLUSH, &execute("", 0), SYNC]);
    assert_eq!([client.next(), client.next()], ["parsed", "bound"]);
}

#[test]
fn a_malformed_or_oversized_message_ends_its_connection_and_nothing_else() {
    let server = Server::start();
    let mut witness = server.client();
    let cases: [(&[u8], &str); 11] = [
        (b"?\0\0\0\x04", "08P01"),
        (b"Q\0\0\0\x03", "08P01"),
        (b"Q\x04\0\0\x01", "54000"),
        (b"d\xff\xff\xff\xff", "54000"),
        (&message(b'Q', &[b"commit"]), "08P01"),
        (&message(b'Q', &[b"commit\0 and more\0"]), "08P01"),
        (&message(b'P', &[b"\0select 1\0\0\x09"]), "08P01"),
        (&message(b'B', &[b"\0\0\0\0\0\x01\x7f\xff\xff\xff"]), "08P01"),
        (&message(b'D', &[b"X\0"]), "08P01"),
        (&message(b'S', &[b"extra"]), "08P01"),
        (&message(b'p', &[b"password\0"]), "08P01"),
    ];
    for (bytes, state) in cases {
        let mut client = busy_client(&server);
        assert_eq!(client.send(&[bytes]).answer(), format!("FATAL {state}; closed"), "{}", bytes.escape_ascii());
        assert_cleared(&server, &mut witness, client.pid);
    }
}

#[test]
fn a_client_that_vanishes_is_rolled_back_whatever_it_was_doing() {
    let server = Server::start();
    let mut witness = server.client();
    let bottomless = "select n from generate_series(1, 1000000000000000) g(n)";
    let doings: [&dyn Fn(&mut Client); 6] = [
        &|_| {},
        &|client| _ = client.send(&[b"Q\0\0\x01\0commit"]),
        &start_endless,
        &|client| assert_eq!(client.send(&[&query(bottomless)]).next(), "columns n:20"),
        &|client| _ = client.batch(&[&parse("", bottomless, &[]), &bind("", "", 0, &[]), &execute("", 1)]),
        &|client| {
            assert_eq!(client.query("copy t from stdin"), "copy in 1");
            client.send(&[&message(b'd', &[b"2\n3\n"])]);
        },
    ];
    for doing in doings {
        let mut client = busy_client(&server);
        doing(&mut client);
        let pid = client.pid;
        drop(client);
        // Without a cancel request, which would stop the statement by itself.
        eventually(|| server.sandbox.files("warehouse/temp").is_empty());
        assert_cleared(&server, &mut witness, pid);
    }
    let mut client = server.client();
    client.send(&[&run("insert into t values (4)"), FLUSH]);
    assert_eq!([client.next(), client.next(), client.next()], ["parsed", "bound", "INSERT 0 1"]);
    assert_eq!(client.send(&[b"X\0\0\0\x04"]).answer(), "closed");
    assert_cleared(&server, &mut witness, client.pid);
}

#[test]
fn a_cancel_request_with_the_right_key_stops_the_running_statement_only() {
    let server = Server::start();
    let mut client = busy_client(&server);
    server.cancel(client.pid, client.key);
    assert_eq!(client.rows("select count(*) from t"), ["1"]);

    assert_eq!(client.query("copy t from stdin"), "copy in 1");
    server.cancel(client.pid, client.key ^ 1);
    assert_eq!(client.send(&[&message(b'c', &[])]).answer(), "COPY 0; ready T");

    start_endless(&mut client);
    server.cancel(client.pid, client.key);
    assert_eq!(client.answer(), "ERROR 57014; ready E");
    assert_eq!(server.client().rows("set statement_timeout to 14000; lock t; select count(*) from t"), ["0"]);
    assert_eq!(client.query("rollback"), "ROLLBACK; ready I");

    assert_eq!(client.query("copy t from stdin"), "copy in 1");
    server.cancel(client.pid, client.key);
    assert_eq!(client.answer(), "ERROR 57014; ready I");
}

#[test]
fn one_connection_can_cancel_or_end_another() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    let pid = client.pid;
    assert_eq!(client.rows("select pg_backend_pid()"), [pid.to_string()]);
    start_endless(&mut client);
    assert_eq!(other.query(&format!("cancel {pid} 'too slow'")), "CANCEL; ready I");
    assert_eq!((client.answer().as_str(), client.error.as_str()), ("ERROR 57014; ready I", "too slow"));
    start_endless(&mut client);
    let by_parameter =
        [parse("", "select pg_cancel_backend($1)", &[23]), bind("", "", 0, &[pid.to_string().as_bytes()])];
    assert_eq!(other.batch(&[&by_parameter.concat(), &execute("", 0)]), "parsed; bound; row 1; SELECT 1; ready I");
    assert_eq!(client.answer(), "ERROR 57014; ready I");

    let mut client = busy_client(&server);
    let terminate = format!("select pg_terminate_backend({})", client.pid);
    for harmless in [format!("{terminate} where false"), format!("explain {terminate}")] {
        assert_eq!(other.query(&harmless), "ERROR 0A000; ready I");
    }
    start_endless(&mut client);
    assert_eq!(other.rows(&terminate), ["1"]);
    assert_eq!(client.answer(), "FATAL 57P01; closed");
    assert_cleared(&server, &mut other, client.pid);
}

#[test]
fn a_signal_rolls_back_every_transaction_and_ends_the_server() {
    for signal in ["TERM", "INT"] {
        let mut server = Server::start();
        let (mut idle, mut running, _newcomer) = (busy_client(&server), server.client(), server.socket());
        start_endless(&mut running);
        assert!(server.stop(signal).success());
        assert_eq!([idle.answer(), running.answer()], ["FATAL 57P01; closed"; 2]);
        assert_eq!(
            server.sandbox.rows("set statement_timeout to 14000; begin; lock t; commit; select count(*) from t"),
            ["0"]
        );
        assert_eq!(server.sandbox.files("warehouse/temp"), [""; 0]);
    }
}

/// It must outwait the lease.
#[test]
fn an_idle_transaction_keeps_its_locks() {
    let server = Server::start();
    let (mut holder, mut writer) = (busy_client(&server), server.client());
    writer.rows("set statement_timeout to 33000");
    assert_eq!(writer.query("insert into t values (2)"), "ERROR 57014; ready I");
    holder.rows("commit");
    assert_eq!(writer.rows("select a from t"), ["1"]);
}

#[test]
fn stv_sessions_lists_the_connections_that_there_are() {
    let server = Server::start();
    let (mut admin, mut ann) = (server.client(), server.socket());
    admin.rows("create user ann password 'Secret-123' createuser session timeout 600");
    ann.log_in(&["user", "ann"], "Secret-123");
    let list = "select process, user_name, db_name, timeout_sec from stv_sessions order by starttime";
    let rows = [format!("{}|admin|dev|0", admin.pid), format!("{}|ann|dev|600", ann.pid)];
    assert_eq!(admin.rows(list), rows);
    drop(ann);
    eventually(|| admin.rows(list) == rows[..1]);
}

#[test]
fn a_long_message_can_be_canceled_while_its_syntax_is_checked() {
    let server = Server::start();
    let mut client = server.client();
    let (pid, key) = (client.pid, client.key);
    std::thread::scope(|scope| {
        let answer = scope.spawn(|| client.query(&("select 1;".repeat(200_000) + "selec")));
        eventually(|| {
            server.cancel(pid, key);
            answer.is_finished()
        });
        assert_eq!(answer.join().unwrap(), "ERROR 57014; ready I");
    });
}

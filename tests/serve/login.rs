//! Starting the server, and getting in. The rule for peers on other machines is tested in cli/src/serve.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use super::raw::{VERSION_3, message, query, startup};
use super::{Server, eventually};
use crate::command::Sandbox;
use crate::harness::block_on;

#[test]
fn the_first_run_shows_a_password_and_later_ones_keep_it_and_the_certificate() {
    let first = Server::start();
    assert!(first.password.len() >= 16 && first.greeting.contains("psql -h 127.0.0.1"), "{}", first.greeting);
    assert_ne!(first.password, Server::start().password);
    let certificate = std::fs::read_to_string(&first.certificate).unwrap();
    assert!(certificate.contains("BEGIN CERTIFICATE") && !certificate.contains("KEY"));
    assert_eq!(first.certificate.with_extension("pem").metadata().unwrap().permissions().mode() & 0o077, 0);
    first.client().rows("create table t (a int); insert into t values (7)");

    let second = first.restart(&[]);
    assert!(!second.greeting.contains("Password"), "{}", second.greeting);
    assert_eq!(std::fs::read_to_string(&second.certificate).unwrap(), certificate);
    assert_eq!(second.client().rows("select a from t"), ["7"]);
}

#[test]
fn a_server_that_cannot_start_says_why_and_uses_up_no_password() {
    let (other, sandbox) = (Server::start(), Sandbox::new());
    let taken = other.pg_port.to_string();
    sandbox.run(&["serve", "--pg-port", &taken, "--http-port", "0"]).failed("58030", &[&taken, "--pg-port"]);
    sandbox.write("junk", "junk");
    sandbox.run(&["serve", "--tls-cert", "junk", "--tls-key", "junk"]).failed("22023", &["certificate", "PEM"]);
    sandbox.run(&["serve", "--tls-cert", "gone", "--tls-key", "junk"]).failed("58P01", &["gone"]);
    assert_eq!(sandbox.run(&["serve", "--tls-cert", "junk"]).status, Some(2));
    assert_eq!(Server::start_in(sandbox, &[]).client().rows("select 1"), ["1"]);
}

#[test]
fn both_ports_speak_tls_with_the_certificate_that_is_given() {
    let (sandbox, own) = (Sandbox::new(), rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    sandbox.write("own.crt", own.cert.pem()).write("own.key", own.signing_key.serialize_pem());
    let server = Server::start_in(sandbox, &["--tls-cert", "own.crt", "--tls-key", "own.key"]);
    let trusting = "host=localhost hostaddr=127.0.0.1 sslmode=verify-full sslrootcert=own.crt";
    assert_eq!(server.psql(&[trusting, "-Atc", "select 1"]).succeeded(), "1\n");

    let root = reqwest::Certificate::from_pem(own.cert.pem().as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().add_root_certificate(root).build().unwrap();
    for scheme in ["https", "http"] {
        let request = client.post(format!("{scheme}://localhost:{}/v1/statements", server.http_port));
        assert_eq!(block_on(async { request.send().await }).unwrap().status(), 401);
    }
}

#[test]
fn only_a_user_with_the_right_password_gets_in() {
    let server = Server::start();
    server.client().rows(
        "create user ann password 'Secret-123' createuser connection limit 1; create user bob password 'Secret-123';
         create user old password 'Secret-123' createuser valid until '2001-01-01'",
    );
    for (user, password) in [("admin", ""), ("admin", "Secret-123"), ("nobody", "Secret-123"), ("bob", "x")] {
        let mut client = server.socket();
        assert_eq!(client.log_in(&["user", user], password), "FATAL 28P01");
        assert_eq!(client.error, format!("password authentication failed for user \"{user}\""));
    }
    assert_eq!(server.socket().log_in(&["user", "old"], "Secret-123"), "FATAL 28000; closed");
    assert!(server.socket().log_in(&["user", "bob"], "Secret-123").contains("is_superuser=off"));
    let mut several = [server.socket(), server.socket()];
    assert!(several.iter_mut().all(|ann| ann.log_in(&["user", "ann"], "Secret-123").ends_with("ready I")));
    assert_eq!(server.socket().log_in(&["user", "ann", "database", "prod"], "Secret-123"), "FATAL 3D000; closed");

    let mut eager = server.socket();
    eager.send(&[&startup(VERSION_3, &["user", "admin"]), &query("select 1")]);
    assert_eq!(eager.answer(), "authentication 10; FATAL 08P01; closed");
}

#[test]
fn guessing_is_stopped_for_the_user_who_is_guessed_at() {
    let server = Server::start();
    server.client().rows("create user ann password 'Secret-123' createuser");
    // A minute may end meanwhile, and its count with it.
    let guesses = (0..200).take_while(|_| server.socket().log_in(&["user", "ann"], "guess") == "FATAL 28P01").count();
    assert!((30..200).contains(&guesses), "{guesses}");
    assert_eq!(server.client().rows("select 1"), ["1"]);
}

#[test]
fn the_start_up_message_brings_settings_and_may_bring_anything_else() {
    let server = Server::start();
    let mut client = server.socket();
    #[rustfmt::skip]
    let keys = [
        "user", "admin", "database", "dev", "client_protocol_version", "2", "driver_version", "x", "os_version", "y",
        "TimeZone", "Asia/Tokyo", "options", r"-c search_path=a,\ b  --fanout=2 -capplication_name=me",
    ];
    let answer = client.log_in(&keys, &server.password);
    for part in ["TimeZone=Asia/Tokyo", "application_name=me", "client_encoding=UTF8", "strings=off", "version=8.0.2"] {
        assert!(answer.contains(part), "{answer}");
    }
    assert_eq!(client.rows("set fanout to 3; reset all; show search_path; show fanout"), ["a, b", "2"]);

    for (key, value, state) in [
        ("options", "-c nothing=1", "42704"),
        ("options", "fanout", "42601"),
        ("client_encoding", "LATIN1", "0A000"),
        ("replication", "database", "0A000"),
    ] {
        let answer = server.socket().log_in(&["user", "admin", key, value], &server.password);
        assert_eq!(answer, format!("FATAL {state}; closed"), "{key}");
    }
}

#[test]
fn a_client_that_wants_gss_or_a_newer_protocol_makes_do_without() {
    let server = Server::start();
    let mut client = server.socket();
    assert_eq!(client.send(&[b"\0\0\0\x08\x04\xd2\x16\x30"]).byte(), b'N');
    client.send(&[&startup(VERSION_3 + 2, &["user", "admin", "_pq_.new", "on"])]);
    assert_eq!(client.next(), "version 196608 without _pq_.new");
    assert!(client.prove(&server.password).ends_with("ready I"));
}

#[test]
fn a_malformed_login_ends_its_connection() {
    let server = Server::start();
    let start = startup(VERSION_3, &["user", "admin"]);
    let sasl = |text: &str| message(b'p', &[b"SCRAM-SHA-256\0", &(text.len() as u32).to_be_bytes(), text.as_bytes()]);
    let cases: [(&[&[u8]], &str); 10] = [
        (&[b"GET / HTTP/1.1\r\n\r\n"], "08P01"),
        (&[b"\0\0\0\x04"], "08P01"),
        (&[b"\0\0\0\x0d\0\x03\0\0user\0"], "08P01"),
        (&[&startup(2 << 16, &["user", "admin"])], "0A000"),
        (&[&startup(VERSION_3, &["database", "dev"])], "28000"),
        (&[&start, b"p\0\x01\0\0"], "54000"),
        (&[&start, &message(b'p', &[b"plain text\0"])], "08P01"),
        (&[&start, &sasl("p=tls-server-end-point,,n=,r=abc")], "08P01"),
        (&[&start, &sasl("n,é")], "08P01"),
        (&[&start, &sasl("n,,n=,r=abc"), &message(b'p', &[b"c=biws,r=abc,p="])], "08P01"),
    ];
    for (messages, state) in cases {
        let answer = server.socket().send(messages).answer();
        assert!(answer.ends_with(&format!("FATAL {state}; closed")), "{}: {answer}", messages.concat().escape_ascii());
    }
    assert_eq!(server.client().rows("select 1"), ["1"]);
}

#[test]
fn connections_past_the_limit_are_refused_until_one_ends() {
    let server = Server::start();
    let mut clients: Vec<_> = (0..500).map(|_| server.client()).collect();
    let log_in = || server.socket().log_in(&["user", "admin"], &server.password);
    assert_eq!(log_in(), "FATAL 53300; closed");
    clients.pop();
    eventually(|| log_in().ends_with("ready I"));
}

#[test]
fn silent_sockets_give_way_to_those_who_speak() {
    let server = Server::start();
    let mut client = server.client();
    let mut silent: Vec<_> = (0..260).map(|_| server.socket()).collect();
    assert_eq!(server.client().rows("select 1"), ["1"]);
    assert_eq!(silent[0].answer(), "closed");
    assert_eq!(client.query("create table t (a int); copy t from stdin"), "CREATE TABLE; copy in 1");
    server.cancel(client.pid, client.key);
    assert_eq!(client.answer(), "ERROR 57014; ready I");
    drop(silent);

    let send = |text: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", server.http_port)).unwrap();
        socket.write_all(text.as_bytes()).unwrap();
        socket
    };
    let mut unfinished: Vec<_> = (0..260).map(|_| send("GET / HTTP/1.1\r\n")).collect();
    let mut answer = String::new();
    let request = "POST /v1/statements HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    send(request).read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 401"), "{answer}");
    unfinished[0].set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let ending = unfinished[0].read(&mut [0]).map_err(|cause| cause.kind());
    assert!(matches!(ending, Ok(0) | Err(ErrorKind::ConnectionReset)), "{ending:?}");
}

#[test]
fn upkeep_runs_while_the_server_does() {
    let server = Server::start_in(Sandbox::new(), &["--maintain-every", "1"]);
    let mut client = server.client();
    client.rows("create table t as select n from generate_series(1, 100) g(n)");
    client.rows("delete from t where n > 10");
    eventually(|| client.rows("show history").iter().any(|commit| commit.contains("VACUUM")));
    assert_eq!(client.rows("select sum(n) from t"), ["55"]);
}

//! psql.

use super::Server;

#[test]
fn a_script_with_variables_inline_rows_and_files_runs() {
    let server = Server::start();
    server.sandbox.write("in.csv", "id,note\r\n3,\"it's, \"\"so\"\"\"\r\n").write(
        "script.sql",
        "\\set ON_ERROR_STOP on
create table notes (id int, note varchar(40));
copy notes from stdin;
1\ttwo\\nlines
2\t\\N
\\.
\\copy notes from 'in.csv' with (format csv, header)
\\set odd 'a\\\\b''c'
insert into notes values (4, :'odd'), (5, 'semi\\';colon');
select max(id) as top from notes \\gset
\\echo :top
\\copy (select * from notes order by id) to stdout csv header
\\set FETCH_COUNT 2
select id from notes order by id;
",
    );
    assert_eq!(
        server.psql(&["-qAt", "--single-transaction", "-f", "script.sql"]).succeeded(),
        "5\nid,note\n1,\"two\nlines\"\n2,\n3,\"it's, \"\"so\"\"\"\n4,a\\b'c\n5,semi';colon\n1\n2\n3\n4\n5\n"
    );
}

#[test]
fn it_logs_in_with_or_without_tls_and_shows_errors() {
    let server = Server::start();
    let verified = format!("sslmode=verify-full sslrootcert={}", server.certificate.display());
    for (connection, has_tls) in [("sslmode=disable", false), ("sslmode=prefer", true), (&verified, true)] {
        assert_eq!(server.psql(&[connection, "-c", "\\conninfo"]).succeeded().contains("TLSv1.3"), has_tls);
    }
    let wrong = server.psql(&["password=wrong", "-c", "select 1"]);
    assert!(wrong.status == Some(2) && wrong.stderr.contains("password authentication failed"), "{}", wrong.stderr);
    let failed = server.psql(&["-v", "VERBOSITY=verbose", "-c", "select * from nowhere"]);
    assert!(failed.status == Some(1) && failed.stderr.starts_with("ERROR:  42P01: "), "{}", failed.stderr);
}

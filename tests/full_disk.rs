//! A disk with no room. A limit on the size of a process's files stands in for one, since that needs no privileges.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;

use crate::command::{Run, Sandbox};

const ROWS: &str = "select n, note from t union all select n, 'u' from u order by 1, 2";

fn limited(sandbox: &Sandbox, bytes: u64, arguments: &[&str]) -> Run {
    let limit = format!("--fsize={bytes}");
    let arguments = [&[limit.as_str(), env!("CARGO_BIN_EXE_mayfly")], arguments].concat();
    sandbox.program("prlimit", &arguments).output().unwrap().into()
}

fn filled() -> Sandbox {
    let sandbox = Sandbox::new().with("PATH", &std::env::var("PATH").unwrap());
    sandbox.json(
        "create table t (n int, note varchar) sortkey (n); create table u (n int);
         insert into t values (1, 'a'), (3, 'c'), (5, 'e'); insert into t values (2, 'b'), (4, 'd')",
    );
    sandbox
}

/// Gives the command more and more room until it succeeds. Returns the folders in which it ran out.
#[track_caller]
fn until_it_fits(sandbox: &Sandbox, arguments: &[&str]) -> BTreeSet<String> {
    let (before, mut places, mut bytes) = (sandbox.rows(ROWS), BTreeSet::new(), 0);
    loop {
        let run = limited(sandbox, bytes, arguments);
        if run.status == Some(0) {
            sandbox.run(&["check"]).succeeded();
            return places;
        }
        assert!(run.status == Some(1) && run.stderr.contains("ERROR 53100: "), "{:?} {}", run.status, run.stderr);
        let key = run.stderr.split_once("/warehouse/").unwrap_or_else(|| panic!("no object in: {}", run.stderr)).1;
        places.insert(key.split(['/', ':']).next().unwrap().to_owned());
        assert_eq!(sandbox.rows(ROWS), before, "with room for {bytes} bytes: {}", run.stderr);
        bytes += bytes / 2 + 300;
    }
}

#[test]
fn a_write_that_finds_no_room_changes_nothing_and_works_once_there_is() {
    let (sandbox, mut places) = (filled(), BTreeSet::new());
    let cases: [(&str, &[&str]); 5] = [
        ("insert into u values (9)", &["1|a", "2|b", "3|c", "4|d", "5|e", "9|u"]),
        ("delete from t where n = 3", &["1|a", "2|b", "4|d", "5|e", "9|u"]),
        ("set fanout to 2; update t set note = 'x' where n < 3", &["1|x", "2|x", "4|d", "5|e", "9|u"]),
        (
            "begin; insert into u select n from t where n > 3; delete from t where n > 1; commit",
            &["1|x", "4|u", "5|u", "9|u"],
        ),
        (
            "create temp table v as select n + 1 as n from t; insert into u select n from v",
            &["1|x", "2|u", "4|u", "5|u", "9|u"],
        ),
    ];
    for (sql, rows) in cases {
        places.extend(until_it_fits(&sandbox, &["sql", "-c", sql]));
        assert_eq!(sandbox.rows(ROWS), rows);
    }
    assert!(["data", "head", "temp", "work"].iter().all(|place| places.contains(*place)), "{places:?}");
}

#[test]
fn upkeep_that_finds_no_room_loses_no_row() {
    let sandbox = filled();
    sandbox.json("publish table t; delete from t where n = 3");
    let places = until_it_fits(&sandbox, &["maintain"]);
    assert!(places.contains("data") && places.contains("head"), "{places:?}");
    let after = sandbox.json("select n from t order by n").remove(0);
    assert_eq!(
        (crate::command::rows_of(&after).concat(), &after["stats"]["files_scanned"]),
        ("1245".into(), &1.into())
    );
}

#[test]
fn a_full_disk_can_be_read_and_checked() {
    let sandbox = filled();
    assert_eq!(
        limited(&sandbox, 0, &["sql", "--format", "csv", "-c", "select sum(n) as s from t"]).succeeded(),
        "s\n15\n"
    );
    limited(&sandbox, 0, &["check"]).succeeded();
}

//! Settings, where SQL files cannot show their effect.

use std::collections::BTreeMap;

use mayfly_catalog::{SqlState, decode, encode};
use mayfly_warehouse::Session;

use crate::harness::Db;

fn headings(db: &mut Db, sql: &str) -> Vec<String> {
    db.run(sql).summary.columns.into_iter().map(|column| column.name).collect()
}

#[test]
fn the_names_of_result_columns_follow_the_settings() {
    let (mut db, query) = (Db::new(), r#"select 1 as "Mixed", 2 as Bare"#);
    assert_eq!(headings(&mut db, query), ["mixed", "bare"]);
    db.run("set enable_case_sensitive_identifier to on");
    assert_eq!(headings(&mut db, query), ["Mixed", "bare"]);
    db.run("set describe_field_name_in_uppercase to on");
    assert_eq!(headings(&mut db, query), ["MIXED", "BARE"]);
    assert_eq!(headings(&mut db, "show all"), ["NAME", "SETTING"]);
    db.run(&format!("create table t as {query}; reset describe_field_name_in_uppercase"));
    assert_eq!(headings(&mut db, "select * from t"), ["Mixed", "bare"]);
}

#[test]
fn every_setting_is_documented_and_takes_the_value_that_it_shows() {
    let (mut db, manual) = (Db::new(), include_str!("../docs/settings.md"));
    for (name, value) in Session::default().settings() {
        assert!(manual.contains(&format!("`{name}`")), "docs/settings.md lacks {name}");
        if name != "seed" {
            assert_eq!(db.lines(&format!("set {name} to '{value}'; show {name}")), [value]);
        }
    }
}

#[test]
fn reset_goes_back_to_what_the_login_set() {
    let mut db = Db::new();
    db.session.set("TimeZone", "Asia/Tokyo").unwrap();
    db.session.set("fanout", "2").unwrap();
    db.session.keep_as_defaults();
    db.run("set timezone to 'UTC'; set fanout to 3; set query_group to 'x'; reset all");
    let shown = ["timezone", "fanout", "query_group"].map(|name| db.session.setting(name).unwrap());
    assert_eq!(shown, ["Asia/Tokyo", "2", "unset"]);
}

#[test]
fn a_stored_session_that_lacks_fields_gets_their_defaults() {
    let session: Session = decode(&encode(&BTreeMap::from([("fanout", 4)])).unwrap()).unwrap();
    assert_eq!(["fanout", "timezone"].map(|name| session.setting(name).unwrap()), ["4", "UTC"]);
}

#[test]
fn a_statement_that_runs_out_of_time_writes_nothing() {
    const ENDLESS: &str = "select count(*) from generate_series(1, 1000000000000) s(n), t where n % 7 > k";
    let mut db = Db::new();
    db.run("create table t (k bigint); insert into t values (1)");
    for fanout in [1, 2] {
        db.run(&format!("set fanout to {fanout}; set statement_timeout to 50"));
        let error = db.error(&format!("insert into t {ENDLESS}"));
        assert_eq!(error.state, SqlState::QUERY_CANCELED);
        assert!(error.message.contains("statement_timeout"), "{error}");
        assert_eq!(db.lines("reset statement_timeout; select count(*) from t"), ["1"]);
    }
}

#[test]
fn copy_reads_local_times_in_the_session_zone_and_epochs_as_instants() {
    for fanout in [1, 2] {
        let mut db = Db::new();
        let (local, epoch) = (db.scratch().join("local.csv"), db.scratch().join("epoch.csv"));
        std::fs::write(&local, "2031-07-01 12:00,2031-07-01 12:00\n2031-07-01 12:00+00,03/04/2031 01:00\n").unwrap();
        std::fs::write(&epoch, "86400,86400\n").unwrap();
        db.run(&format!(
            "create table t (tz timestamptz, ts timestamp); set fanout to {fanout};
             set timezone to 'Asia/Tokyo'; set datestyle to dmy;
             copy t from '{}' csv timeformat 'auto'; copy t from '{}' csv timeformat 'epochsecs'; reset all",
            local.display(),
            epoch.display()
        ));
        let rows = [
            "1970-01-02 00:00:00+00|1970-01-02 00:00:00",
            "2031-07-01 03:00:00+00|2031-07-01 12:00:00",
            "2031-07-01 12:00:00+00|2031-04-03 01:00:00",
        ];
        assert_eq!(db.lines("select * from t order by 1"), rows);
    }
}

#[test]
fn a_session_holds_only_so_many_variables() {
    let mut session = Session::default();
    (0..1000).for_each(|number| session.set(&format!("app.v{number}"), "x").unwrap());
    assert_eq!(session.set("app.more", "x").unwrap_err().state, SqlState::PROGRAM_LIMIT_EXCEEDED);
    assert_eq!(session.set("app.v0", &"x".repeat(70_000)).unwrap_err().state, SqlState::PROGRAM_LIMIT_EXCEEDED);
    session.set("app.v0", "y").unwrap();
}

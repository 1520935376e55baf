//! Users, their passwords and their keys.

use mayfly_catalog::{Result, SqlState};
use mayfly_warehouse::Session;

use crate::harness::{Db, block_on};

pub fn log_in(db: &Db, name: &'static str) -> Result<Db> {
    let (mut other, warehouse) = (db.other(), db.warehouse.clone());
    other.session = block_on(async move { warehouse.log_in(name).await })?.0;
    Ok(other)
}

fn first_password(db: &Db) -> Option<(String, String)> {
    let warehouse = db.warehouse.clone();
    block_on(async move { warehouse.first_password().await }).unwrap()
}

#[test]
fn the_first_password_is_made_once_and_differs_between_warehouses() {
    let (one, other) = (Db::new(), Db::new());
    let (name, password) = first_password(&one).unwrap();
    assert_eq!(name, "admin");
    assert_ne!(password, first_password(&other).unwrap().1);
    assert_eq!(first_password(&one), None);

    let mut prepared = Db::new();
    prepared.run("create user reader password 'Reader123'");
    prepared.run("create user boss password 'Bossword1' createuser");
    assert_eq!(first_password(&prepared), None);
    prepared.run("drop user boss; create access key");
    assert!(first_password(&prepared).is_some());
    prepared.run("alter user admin password disable");
    assert_eq!(first_password(&prepared), None);
}

#[test]
fn only_users_with_a_valid_password_log_in() {
    let mut db = Db::new();
    db.run(
        "create user plain password 'Password1';
         create user \"Ann\" with password 'Password1' createuser valid until '2999-01-01' session timeout 600;
         create user late password 'sha256|Password1' createuser valid until '2001-01-01';
         alter user \"Ann\" set fanout to 4",
    );
    for name in ["late", "ann", "nobody"] {
        assert_eq!(log_in(&db, name).err().unwrap().state, SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "{name}");
    }
    assert_eq!(log_in(&db, "plain").unwrap().lines("show is_superuser"), ["off"]);
    let mut ann = log_in(&db, "Ann").unwrap();
    assert_eq!(ann.lines("show fanout"), ["4"]);
    ann.run("begin; reset all; rollback; reset all");
    assert_eq!(ann.session.user(), "Ann");
    db.run("alter user late valid until 'infinity'");
    log_in(&db, "late").unwrap();
}

#[test]
fn a_session_ends_with_its_users_right_to_log_in() {
    for change in ["drop user ann", "alter user ann rename to anna"] {
        let mut db = Db::new();
        db.run("create table t (n int); create user ann password 'Password1' createuser");
        let mut ann = log_in(&db, "ann").unwrap();
        assert_eq!(ann.error(change).state, SqlState::OBJECT_IN_USE);
        let mut writer = log_in(&db, "ann").unwrap();
        writer.run("begin; insert into t values (1)");
        db.run(change);
        assert_eq!(writer.error("commit").state, SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        assert_eq!(db.lines("select count(*) from t"), ["0"]);
        if change.starts_with("drop") {
            db.run("create user ann password 'Password1' createuser");
        }
        assert_eq!(ann.error("select * from t").state, SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "{change}");
        assert!(ann.describe("select * from t", &[]).is_err());
    }
}

#[test]
fn bad_users_are_refused_without_repeating_the_password() {
    let mut db = Db::new();
    db.run("create user ann password disable");
    for (sql, state) in [
        ("create user ann password 'Secret123'", "42710"),
        ("create user public password 'Secret123'", "42939"),
        ("create user bob password 'Secret'", "22023"),
        ("create user bob password 'Secretsecret'", "22023"),
        ("create user bob password Secret123", "42601"),
        ("create user bob 'Secret123'", "42601"),
        ("create user bob password 'SCRAM-SHA-256$Secret123'", "22023"),
        ("create user bob password 'md5153c434b4b77c89e6b94f12c5393af5b'", "0A000"),
        ("create user bob password 'Secret123' in group staff", "42704"),
        ("create user bob password 'Secret123' session timeout 5", "22023"),
        ("alter user bob createuser", "42704"),
        ("alter user ann rename to admin", "42710"),
        ("alter user ann set fanout to 0", "22023"),
        ("alter user admin nocreateuser", "55006"),
        ("drop user ann, admin", "55006"),
        ("drop access key 'Secret123'", "42704"),
    ] {
        let error = db.error(sql);
        assert_eq!(error.state.to_string(), state, "{sql}: {error}");
        assert!(!error.message.contains("ecret"), "{error}");
    }
    db.run("drop user if exists bob, ann");
}

#[test]
fn an_unknown_user_looks_like_any_other() {
    let mut db = Db::new();
    db.run("create user ann password 'Password1'");
    let verifier = |db: &Db, name: &'static str| {
        let warehouse = db.warehouse.clone();
        block_on(async move { warehouse.verifier(name).await }).unwrap()
    };
    let (real, made_up) = (verifier(&db, "ann"), verifier(&db, "bob"));
    assert_eq!((real.iterations, real.salt.len()), (made_up.iterations, made_up.salt.len()));
    assert_eq!(made_up.salt, verifier(&db.other(), "bob").salt);
    assert_ne!(made_up.salt, verifier(&db, "cat").salt);
}

#[test]
fn restore_brings_back_no_user_password_or_key() {
    let mut db = Db::new();
    db.run("create user ann password 'Password1' createuser");
    let key = db.run("create access key").rows[0][0].clone().unwrap();
    db.run("create snapshot before");
    db.run(&format!("drop user ann; drop access key '{key}'; create user bob password 'Password1' createuser"));
    db.run("restore database to version as of 'before'");
    assert!(log_in(&db, "ann").is_err() && log_in(&db, "bob").is_ok());
    assert_eq!(db.lines("show access keys"), [""; 0]);
}

#[test]
fn users_change_in_transactions_and_never_share_an_id() {
    let mut db = Db::new();
    let mut other = db.other();
    db.run("begin; create user ann password 'Password1' createuser");
    other.run("create user bob password 'Password1' createuser");
    assert_eq!(db.error("commit").state, SqlState::SERIALIZATION_FAILURE);
    db.run("drop user bob; create user ann password 'Password1' createuser");
    assert_eq!(log_in(&db, "ann").unwrap().session.user_id(), Session::default().user_id() + 2);
}

use super::team;
use crate::harness::block_on;

const TABLE: &str = "create schema s; create table s.t (id int, pay int); insert into s.t values (1, 10), (2, 20);";

#[test]
fn a_new_user_has_only_temporary_tables_and_the_public_schema() {
    let [_, mut ann, mut bob] = team(TABLE);
    ann.run("create temp table a as select 1 n; create table mine as select * from a; drop table a");
    ann.is_denied(
        "select * from s.t; select * from s.missing; create schema x; create table s.u (n int); create group g",
    );
    bob.is_denied(
        "select * from mine; insert into mine values (1); drop table mine; show table mine; explain select * from mine",
    );
    assert_eq!(bob.lines("select count(*) from svv_all_tables where schema_name in ('s', 'public')"), ["0"]);
    assert_eq!(
        bob.lines("select has_table_privilege('s.t', 'select'), has_table_privilege('ann', 'mine', 'drop')"),
        ["f|t"]
    );
}

#[test]
fn a_revocation_binds_the_cache_the_past_and_an_open_transaction() {
    let [mut admin, mut ann, _] = team(&format!(
        "{TABLE} create role inner_; create role outer_; grant role inner_ to role outer_; grant role outer_ to ann;
         grant usage on schema s to public; grant select on s.t to role inner_"
    ));
    let past = format!("select sum(pay) from s.t version as of {}", admin.version());
    for sql in ["select sum(pay) from s.t", &past, "begin; select sum(pay) from s.t"] {
        assert_eq!(ann.lines(sql), ["30"]);
    }
    admin.run("revoke role outer_ from ann");
    ann.is_denied("select sum(pay) from s.t");
    ann.run("rollback");
    ann.is_denied(&format!("select sum(pay) from s.t; {past}; create table c clone s.t"));
}

#[test]
fn columns_are_granted_one_by_one() {
    let [mut admin, mut ann, _] =
        team(&format!("{TABLE} grant usage on schema s to ann; grant select (id), update (id) on s.t to ann"));
    assert_eq!(ann.lines("select * from s.t order by 1"), ["1", "2"]);
    ann.is_denied(
        "select pay from s.t; select id from s.t where pay > 10; select 1 from s.t a join s.t b using (pay);
         create view v as select * from s.t; update s.t set id = pay; update s.t set pay = 0; delete from s.t",
    );
    ann.run("update s.t set id = 3 where id = 2");
    assert_eq!(admin.lines("select * from s.t order by 1"), ["1|10", "3|20"]);
    assert_eq!(
        admin.lines("select column_name, privilege_type from svv_column_privileges order by 2"),
        ["id|SELECT", "id|UPDATE"]
    );
}

#[test]
fn a_view_reads_with_its_owners_privileges() {
    let [mut admin, mut ann, mut bob] =
        team(&format!("{TABLE} grant usage on schema s to ann; grant select on s.t to ann"));
    ann.run("create view total as select sum(pay) from s.t; grant select on total to bob");
    bob.run("create view peek as select * from s.t with no schema binding");
    assert_eq!(bob.lines("select * from total"), ["30"]);
    bob.is_denied(
        "select * from peek; alter view peek owner to admin; create or replace view total as select 1::bigint sum",
    );
    admin.run("revoke select on s.t from ann");
    bob.is_denied("select * from total");
}

#[test]
fn defaults_and_options_pass_privileges_on() {
    let [mut admin, mut ann, mut bob] = team(
        "create group g with user bob; alter default privileges for user ann grant select on tables to group g;
         create table t (n int); grant insert on t to ann with grant option",
    );
    ann.run("create table u as select 7 n; grant insert on t to bob");
    assert_eq!(bob.lines("insert into t values (1); select * from u"), ["7"]);
    assert_eq!(admin.lines("show grants on t for bob"), ["dev|public|t|TABLE|INSERT|102|bob|user|f|TABLE|ann"]);
    for sql in ["revoke insert on t from ann", "drop group g", "drop user bob"] {
        assert_eq!(admin.error(sql).state.to_string(), "2BP01", "{sql}");
    }
    admin.run("revoke insert on t from ann cascade");
    bob.is_denied("insert into t values (1)");
}

#[test]
fn outside_places_need_a_grant() {
    let [_, mut ann, _] = team("grant read on location 's3://lake/sales' to ann");
    let file = ann.scratch().join("a.csv").display().to_string();
    std::fs::write(&file, "1\n").unwrap();
    ann.run("create table t (n int)");
    ann.is_denied(&format!(
        "copy t from '{file}'; unload ('select 1') to '{file}x'; copy t from 's3://lake/sales_secret/';
         copy t from 's3://lake/sales'; copy t from 's3://lake/sales/../hr/'; unload ('select 1') to 's3://lake/sales/';
         copy t from 's3://lake/sales/' iam_role 'arn:aws:iam::1:role/r'; copy t from '{file}' job create j"
    ));
}

#[test]
fn a_token_is_its_users_until_it_expires_or_is_dropped() {
    let [mut admin, mut ann, mut bob] = team("select 1");
    let made = ann.run("create token etl").rows.remove(0);
    let (id, secret) = (made[0].clone().unwrap(), made[1].clone().unwrap());
    let bearer = |options| {
        let (warehouse, secret) = (ann.reopen(options).warehouse, secret.clone());
        block_on(async move { warehouse.bearer(&secret).await }).unwrap().map(|user| user.name.clone())
    };
    let later = mayfly_warehouse::Options::default();
    later.clock.set(chrono::Utc::now() + chrono::TimeDelta::days(91));
    assert_eq!((bearer(Default::default()), bearer(later)), (Some("ann".into()), None));
    assert_eq!(bob.lines("show tokens"), [""; 0]);
    bob.is_denied("create token for ann; set session authorization ann; alter user bob createuser; alter user ann password 'Password2'");
    admin.run(&format!("drop token '{id}'"));
    assert_eq!(bearer(Default::default()), None);
}

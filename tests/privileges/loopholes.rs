//! Ways round a grant or a policy: through functions, the past, replaced views, restores and roles.

use super::team;

const CARDS: &str = "create table t (id int, card varchar(20)); insert into t values (1, 'secret');
                     create masking policy stars with (c varchar(20)) using ('***'::varchar)";

#[test]
fn nobody_can_put_their_own_function_into_a_policy() {
    let function = |name: &str, body: &str| {
        format!("create function {name}(varchar) returns varchar stable as $$ select {body} $$ language sql;")
    };
    let [mut admin, mut ann, _] =
        team(&format!("{CARDS}; grant select on t to ann; grant create on database dev to ann"));
    admin.run(&(function("g", "'***'::varchar") + &function("f", "g($1)")));
    admin.run(
        "create masking policy m with (c varchar(20)) using (f(c)); attach masking policy m on t (card) to public",
    );
    ann.run(&format!("create schema policy; {} set search_path to policy, public", function("policy.g", "$1")));
    assert_eq!(ann.lines("select card from t"), ["***"]);
}

#[test]
fn a_views_former_text_has_only_its_readers_privileges() {
    let [mut admin, mut ann, mut bob] = team(&format!("{CARDS}; create view narrowed as select card from t"));
    ann.run("create view given as select card from public.t with no schema binding");
    admin.run("create snapshot before; create or replace view narrowed as select card from t where id > 1");
    bob.run("begin; select count(*) from pg_class");
    ann.run("create or replace view given as select 'hello' card with no schema binding");
    admin.run("alter table given owner to admin; grant select on given, narrowed to ann, bob");
    ann.is_denied("select * from given version as of 'before'; select * from narrowed version as of 'before'");
    bob.is_denied("select * from given");
    assert_eq!(ann.lines("select * from given union all select * from narrowed"), ["hello"]);
}

#[test]
fn a_dropped_column_is_read_in_the_past_only_by_the_owner() {
    let [mut admin, mut ann, mut bob] = team(&format!("{CARDS}; alter table t owner to ann; create snapshot before"));
    admin.run("alter table t drop column card; grant select on t to bob");
    assert_eq!(bob.lines("select * from t version as of 'before'"), ["1"]);
    bob.is_denied("select card from t version as of 'before'; create table twin clone t version as of 'before'");
    assert_eq!(ann.lines("select card from t version as of 'before'"), ["secret"]);
}

#[test]
fn a_mask_keeps_its_column_through_replacements_and_restores() {
    let [mut admin, ..] = team(&format!("{CARDS}; create view v as select * from t; create snapshot before"));
    admin.run("alter table t add column pin varchar(9); attach masking policy stars on v (card) to public");
    admin.run("attach masking policy stars on t (pin) to public");
    assert!(admin.error("create or replace view v as select 1 with no schema binding").message.contains("policies"));
    assert_eq!(admin.lines("select * from t version as of 'before'"), ["1|secret"]);
    let restore = "restore database to version as of 'before'";
    assert!(admin.error(restore).message.contains("DETACH it first"));
    admin.run("detach masking policy stars on t (pin) from public; create table allowed (id int)");
    admin.run("create rls policy listed with (id int) using (id in (select a.id from allowed a))");
    assert!(admin.error(restore).message.contains("\"listed\" uses it"));
    assert_eq!(admin.lines(&format!("drop rls policy listed; {restore}; select card from v")), ["***"]);
}

#[test]
fn a_denied_column_keeps_its_place_in_joins_and_aliases() {
    let [_, mut ann, _] =
        team("create table t (b int, a int); insert into t values (7, 1); grant select (a) on t to ann");
    ann.is_denied("select * from t natural join (select 99 b) x; select p from t x (p)");
    assert_eq!(ann.lines("select q, x.*, * from t x (p, q)"), ["1|1|1"]);
}

#[test]
fn a_security_administrator_cannot_reach_the_superusers_role() {
    let [_, mut ann, _] = team(
        "grant role sys:secadmin to ann; create role wide; grant role sys:superuser to role wide; grant role wide to bob",
    );
    ann.is_denied("grant role wide to ann; grant role sys:superuser to ann; alter user bob password 'Password2'");
}

#[test]
fn the_grants_of_setup_scripts_are_taken_and_what_cannot_be_revoked_is_refused() {
    let [mut admin, ..] = team(CARDS);
    admin.run(
        "grant usage on schema pg_catalog, information_schema, public to ann; grant alter on database dev to ann;
         grant select on all tables in schema information_schema to ann; grant assumerole on default to ann for copy;
         grant select on table t to masking policy stars",
    );
    for sql in ["revoke select on t from masking policy stars", "revoke assumerole on default from ann for copy"] {
        assert_eq!(admin.error(sql).state.to_string(), "0A000", "{sql}");
    }
}

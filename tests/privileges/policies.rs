use super::team;

const ROWS: &str = "
    create table t (who varchar(9), code varchar(9)); grant all on t to public;
    insert into t values ('ann', '1'), ('ann', '2'), ('bob', 'secret');
    create table staff as select 'ann'::varchar(9) login, 'ann'::varchar(9) sees;
    create rls policy own with (who varchar(9)) r using (exists (select 1 from staff where login = current_user and sees = r.who));
    attach rls policy own on t to public; alter table t row level security on;";

#[test]
fn no_expression_of_the_users_meets_a_hidden_row() {
    let [mut admin, mut ann, mut bob] =
        team(&format!("{ROWS} create view v as select * from t; grant select on v to public"));
    let past = format!("t version as of {}", admin.version());
    for (fanout, source) in itertools::iproduct!([1, 3], ["t", "v", &past]) {
        ann.run(&format!("set fanout to {fanout}"));
        let answer = ann.run(&format!("select count(*), max(code) from {source} where code::int > 0"));
        assert_eq!((answer.lines(), answer.summary.stats.rows_scanned), (vec!["2|2".to_owned()], 0), "{source}");
        assert_eq!(ann.lines(&format!("select count(*) from (select 1 n) f, {source} where n = code::int")), ["1"]);
    }
    assert_eq!(bob.lines("select count(*) from t"), ["0"]);
    assert!(!ann.lines("explain select * from t").concat().contains("staff"));
    assert_eq!(ann.lines("select count(*) from svv_table_info"), ["0"]);
    ann.is_denied(
        "create table c clone t; alter table t alter column code type varchar(2); alter table t row level security off",
    );
    assert_eq!(ann.run("update t set code = code::int + 1").summary.tag, "UPDATE 2");
    assert_eq!(ann.run("delete from t").summary.tag, "DELETE 2");
    assert_eq!(admin.lines("select * from t"), ["bob|secret"]);
}

#[test]
fn policies_follow_clones_and_outlast_a_drop() {
    let [mut admin, mut ann, _] =
        team(&format!("{ROWS} create table c clone t; grant select for tables in database dev to ann"));
    assert_eq!(ann.lines("select count(*) from c"), ["2"]);
    assert_eq!(admin.error("drop table staff cascade").state.to_string(), "2BP01");
    let before = admin.version();
    admin.run("drop table t");
    ann.is_denied(&format!("select * from t version as of {before}"));
    admin.run("restore table t");
    ann.is_denied("select * from t");
}

#[test]
fn the_mask_with_the_highest_priority_is_all_that_is_seen_and_is_never_stored() {
    let [mut admin, mut ann, mut bob] = team(
        "create table t (id int, card varchar(8)); insert into t values (1, '12345678'); grant all on t to public;
         create masking policy whole with (card varchar(8)) using ('none'::varchar);
         create masking policy most with (card varchar(8)) using ('****' || right(card, 4));
         create role support; grant role support to ann;
         attach masking policy whole on t (card) to public;
         attach masking policy most on t (card) to role support priority 5",
    );
    assert_eq!([ann.lines("select card from t"), bob.lines("select card from t")], [["****5678"], ["none"]]);
    assert_eq!(bob.lines("select count(*) from t where card = '12345678'"), ["0"]);
    bob.run("update t set id = length(card)");
    admin.run("detach masking policy whole on t (card) from public");
    assert_eq!(bob.lines("select * from t"), ["4|12345678"]);
    assert_eq!(bob.lines("select user_is_member_of('ann', 'support'), user_is_member_of('bob', 'support')"), ["t|f"]);
}

//! Making, changing, dropping and listing the definitions.

use mayfly_warehouse::Options;

use super::{CSV, Lake, SCHEMA};
use crate::command::Sandbox;

fn with_table() -> Lake {
    let mut lake = Lake::new();
    lake.write("t/a.csv", "1,one\n2,two\n");
    lake.run(&format!("create external table x.t (id int, word varchar(9)) {CSV} location '@/t/'"));
    lake
}

#[test]
fn a_database_that_is_not_held_is_an_error_that_names_glue() {
    let mut lake = Lake::new();
    lake.fails("create external schema y from data catalog database 'sales' iam_role default", "3D000", "Glue");
    lake.fails(SCHEMA, "42P06", "\"x\"");
    lake.run("create external schema if not exists x from data catalog database 'other' iam_role default");
    for source in ["HIVE METASTORE", "KINESIS", "REDSHIFT"] {
        lake.fails(&format!("create external schema y from {source} database 'd'"), "0A000", source);
    }
    lake.fails("create external schema y from database 'd' access_key_id 'a' secret_access_key 'b'", "0A000", "keys");
    assert_eq!(lake.rows("select databasename from svv_external_databases"), ["d"]);
}

#[test]
fn tables_belong_to_the_database_and_outlast_its_schemas() {
    let mut lake = with_table();
    lake.run("create external schema y from data catalog database 'D' iam_role default; drop schema x cascade");
    assert_eq!(lake.other().lines("select sum(id) from y.t"), ["3"]);
    lake.run(&format!("{SCHEMA}; alter schema y rename to z"));
    assert_eq!(lake.rows("select schemaname, tablename from svv_external_tables order by 1"), ["x|t", "z|t"]);
    lake.fails("drop schema x drop external database", "2BP01", "\"t\"");
    lake.run("drop schema x drop external database cascade");
    lake.fails("select * from z.t", "42P01", "z.t");
    lake.fails("create external table z.u (id int) location '@/t/'", "3D000", "\"d\"");
    lake.run(&format!("{SCHEMA}; create external table z.t (id int) {CSV} location '@/t/'"));
    assert_eq!(lake.rows("select count(*) from x.t"), ["2"]);
}

#[test]
fn a_bound_view_holds_on_to_its_table_and_its_schema() {
    let mut lake = with_table();
    lake.run(
        "create view v as select *, \"$size\" from x.t; create view late as select * from x.t with no schema binding",
    );
    lake.run("alter table x.t add column more string");
    assert_eq!(lake.rows("select * from late order by 1"), ["1|one|NULL", "2|two|NULL"]);
    lake.run("alter table x.t rename column word to name; alter table x.t rename to u; alter schema x rename to y");
    assert_eq!(lake.rows("select * from v where word = 'two'"), ["2|two|12"]);
    for statement in ["drop table y.u", "drop schema y", "alter table y.u drop column name"] {
        lake.fails(statement, "2BP01", "public.v");
    }
    lake.run("drop schema y cascade");
    lake.fails("select * from v", "42P01", "v");
}

#[test]
fn definitions_roll_back_and_are_restored_and_files_stay() {
    let mut lake = with_table();
    let version = lake.version();
    lake.run("begin; drop table x.t; rollback; select * from x.t; drop table x.t; drop table if exists x.t");
    lake.fails("select * from x.t", "42P01", "x.t");
    lake.run(&format!("restore database to version as of {version}"));
    assert_eq!(lake.rows("select count(*) from x.t"), ["2"]);
}

#[test]
fn what_only_the_warehouses_own_tables_can_do_is_refused() {
    let mut lake = with_table();
    lake.run("create table own (like x.t); create view v as select * from x.t");
    let version = lake.version();
    for statement in [
        "update x.t set id = 1",
        "delete from x.t",
        "merge into x.t using own on t.id = own.id remove duplicates",
        "copy x.t from '@/t/' csv",
        "truncate x.t",
        "vacuum x.t",
        "publish table x.t",
        "create table u clone x.t",
        "alter table own append from x.t",
        "alter table x.t append from own",
        "alter table x.t add column n int not null",
        "alter table x.t alter sortkey (id)",
        &format!("select * from x.t version as of {version}"),
        &format!("select * from v version as of {version}"),
    ] {
        lake.fails(statement, "0A000", "external table \"x.t\"");
    }
    lake.fails("create table x.u (id int)", "42809", "external schema");
    lake.fails("create view x.u as select 1", "42809", "external schema");
    lake.fails("create external table public.u (id int) location '@/t/'", "3F000", "external schema");
    lake.fails("alter table own set location '@/t/'", "42809", "not an external table");
    lake.fails("drop view x.t", "42809", "is a table");
}

#[test]
fn a_definition_that_could_not_be_honoured_is_refused_by_name() {
    let mut lake = with_table();
    for (definition, state, part) in [
        ("(a int) stored as rcfile location '@/'", "0A000", "RCFILE"),
        ("(a int) row format serde 'com.amazonaws.glue.serde.GrokSerDe' location '@/'", "0A000", "GrokSerDe"),
        ("(a int) stored as inputformat 'org.apache.hudi.X' outputformat 'Y' location '@/'", "0A000", "hudi"),
        ("(a int) location '@/' table properties ('skip.footer.line.count'='1')", "0A000", "skip.footer"),
        ("(a int) row format delimited with serdeproperties ('new'='1') location '@/'", "0A000", "'new'"),
        ("(a int) row format delimited lines terminated by ';' location '@/'", "0A000", "LINES"),
        ("(a int) row format delimited fields terminated by '||' location '@/'", "22023", "one ASCII character"),
        ("(a int) location '@/' table properties ('invalid_char_handling'='hope')", "22023", "REPLACE"),
        ("(a array<int>) location '@/'", "0A000", "nested column"),
        ("(a int) partitioned by (a date) location '@/'", "42701", "\"a\""),
        ("(a int) partitioned by (b super) location '@/'", "0A000", "partition column"),
        ("(\"$path\" int) location '@/'", "42701", "$path"),
        ("(a array<int>>) stored as orc location '@/'", "42601", ">"),
        ("(a int) location '@/../warehouse/data'", "42501", "warehouse's own"),
        ("(a int) location '@/..'", "42501", "warehouse's own"),
    ] {
        lake.fails(&format!("create external table x.u {definition}"), state, part);
    }
    lake.fails("alter table x.t set table properties ('numRows'='many')", "22023", "numRows");
    let mut remote = Lake(lake.reopen(Options { local_files: false, ..Options::default() }));
    remote.fails("select * from x.t", "42501", "local path");
    remote.fails("alter table x.t set location '@/other/'", "42501", "local path");
}

#[test]
fn the_catalog_stays_whole_through_changes_and_upkeep() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", "7\n");
    let add = |day| format!("alter table x.t add partition (day={day}) location 'in';");
    for script in [
        format!("{SCHEMA}; create external table x.t (id int) partitioned by (day int) location 'none'"),
        (0..40).map(add).collect(),
        "create view v as select * from x.t; alter schema x rename to y; create snapshot s; drop table y.t cascade"
            .into(),
        "restore database to version as of 's'".into(),
    ] {
        sandbox.json(&script);
        sandbox.run(&["maintain"]).succeeded();
        sandbox.run(&["check"]).succeeded();
    }
    assert_eq!(sandbox.rows("select count(*), sum(day) from v"), ["40|780"]);
    sandbox.json("drop schema y drop external database cascade");
    sandbox.run(&["check"]).succeeded();
}

#[test]
fn a_relative_location_is_kept_as_an_absolute_one() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", "7\n");
    let create = format!("{SCHEMA}; create external table x.t (id int) location './elsewhere/../in'");
    let folder = sandbox.path("in").canonicalize().unwrap().display().to_string();
    assert_eq!(sandbox.rows(&format!("{create}; select location from svv_external_tables")), [folder]);
    assert_eq!(sandbox.rows("select * from x.t"), ["7"]);
}

#[test]
fn show_external_table_gives_a_script_that_makes_the_same_table() {
    let mut lake = Lake::new();
    lake.write("t/k=it's/a", "1\t2.5\n").write("far/a", "2\t\\N\n");
    lake.write("t/k=dropped/a", "3\t3\n").write("t/placed/a", "4\t4\n");
    lake.run(
        "create external table x.t (id int, \"from\" float4) partitioned by (k string)
         row format delimited fields terminated by '\\t' location '@/t' table properties ('serialization.null.format'='\\N');
         alter table x.t add partition (k=null) location '@/far/' partition (k='gone') location '@/t/placed/';
         alter table x.t drop partition (k='dropped'); alter table x.t drop partition (k='gone');
         create external table x.u (a struct<\"b c\":map<int,array<double>>,d:varbyte(3)>) stored as orc location '@/u/'",
    );
    let show =
        |lake: &mut Lake| ["x.t partition", "x.u"].map(|it| lake.lines(&format!("show external table {it}")).concat());
    let scripts = show(&mut lake);
    assert!(scripts[1].contains("a struct<\"b c\":map<int,array<float8>>,d:varbyte(3)>"), "{}", scripts[1]);
    lake.run(&format!("drop table x.t, x.u; {}", scripts.concat()));
    assert_eq!(show(&mut lake), scripts);
    assert_eq!(lake.rows("select * from x.t order by id"), ["1|2.5|it's", "2|NULL|NULL"]);
}

#[test]
fn the_system_views_list_external_tables_as_redshifts_do() {
    let mut lake = Lake::new();
    lake.write("t/day=2031-05-09/a", "x");
    lake.run(
        "create external table x.t (n decimal(8,2), tags array<varchar(5)>) partitioned by (day date) stored as parquet
         location '@/t/' table properties ('numRows'='9'); comment on table x.t is 'Clicks';
         create external schema y from data catalog database 'd' region 'eu-west-1' iam_role 'arn:aws:iam::1:role/r'",
    );
    let options = r#"{"IAM_ROLE":"arn:aws:iam::1:role/r","REGION":"eu-west-1"}"#;
    for (query, rows) in [
        (
            "eskind, databasename, esoptions from svv_external_schemas where schemaname = 'y'",
            &[&*format!("1|d|{options}")][..],
        ),
        (
            "nspname, esdbname from pg_namespace n, pg_external_schema e where n.oid = e.esoid order by 1",
            &["x|d", "y|d"],
        ),
        ("location, parameters from svv_external_tables where schemaname = 'x'", &[r#"@/t|{"numRows":"9"}"#]),
        (
            "columnname, external_type, columnnum, part_key from svv_external_columns where schemaname = 'x' order by 3",
            &["n|decimal(8,2)|1|0", "tags|array<varchar(5)>|2|0", "day|date|3|1"],
        ),
        (
            "values, location from svv_external_partitions where schemaname = 'x'",
            &[r#"["2031-05-09"]|@/t/day=2031-05-09"#],
        ),
        ("table_type, remarks from svv_tables where table_schema = 'x'", &["EXTERNAL TABLE|Clicks"]),
        ("schema_name from svv_all_tables where table_name = 't' order by 1", &["x", "y"]),
        (
            "data_type from svv_columns where table_schema = 'x' order by ordinal_position",
            &["numeric", "super", "date"],
        ),
        ("count(*) from svv_all_columns where table_name = 't'", &["6"]),
        ("schema_type, source_database from svv_all_schemas where schema_name = 'x'", &["external|d"]),
        ("count(*) from svv_redshift_columns where table_name = 't'", &["0"]),
        ("count(*) from pg_class where relname = 't'", &["0"]),
    ] {
        assert_eq!(lake.rows(&format!("select {query}")), rows, "{query}");
    }
    assert_eq!(
        (lake.lines("show tables from schema x").len(), lake.lines("show columns from table x.t").len()),
        (1, 3)
    );
}

//! COPY's grammar, its paths and its column list; and what the tests of each format share.

use crate::command::{Sandbox, rows_of};

/// Loads `content` into a table of `columns`, in one task and in five, and returns the rows by their first column.
#[track_caller]
pub fn load(columns: &str, content: impl AsRef<[u8]>, options: &str) -> Vec<String> {
    let script = |table| {
        format!(
            "create table {table} ({columns}); copy {table} from 'a.dat' {options}; select * from {table} order by 1"
        )
    };
    let results =
        Sandbox::new().write("a.dat", content).json(&format!("{}; set fanout to 5; {}", script("t"), script("u")));
    let rows = rows_of(&results[2]);
    assert_eq!(rows, rows_of(&results[6]), "one task and five differ");
    assert_eq!(results[1]["tag"], format!("COPY {}", rows.len()));
    rows
}

/// Asserts that the load fails alike in one task and in five, and leaves no row.
#[track_caller]
pub fn refused(columns: &str, content: impl AsRef<[u8]>, options: &str, state: &str, parts: &[&str]) {
    let sandbox = Sandbox::new();
    let copy = format!("copy t from 'a.dat' {options}");
    let message = sandbox.write("a.dat", content).fails(&format!("create table t ({columns}); {copy}"), state, parts);
    assert!(message.contains("a.dat"), "{message}");
    assert_eq!(sandbox.fails(&format!("set fanout to 5; {copy}"), state, parts), message);
    assert_eq!(sandbox.rows("select count(*) from t"), ["0"]);
}

fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.json("create table t (id int)");
    sandbox
}

#[test]
fn options_come_in_any_order_with_or_without_as() {
    for options in [
        "iam_role default format as csv quote as '%' delimiter as ';' ignoreheader as 1 null as 'none'",
        "NULL 'none' IgnoreHeader 1 DELIMITER ';' CSV QUOTE '%' COMPUPDATE OFF COMPROWS 1000 STATUPDATE ON REGION 'eu-west-1'",
        "format csv, delimiter '\\073', compupdate preset, quote '%', statupdate, null 'none', ignoreheader 1",
    ] {
        assert_eq!(load("id int, s varchar", "x;y\n1;%a;b%\n2;none\n", options), ["1|a;b", "2|NULL"], "{options}");
    }
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let sandbox = with_table();
    for (options, name) in [("lzop", "LZOP"), ("csv encrypted", "ENCRYPTED"), ("encoding big5", "ENCODING")] {
        sandbox.fails(&format!("copy t from 'a' {options}"), "0A000", &[name]);
    }
    sandbox.fails("copy t to 'a'", "0A000", &["COPY TO"]);
    sandbox.fails("copy t from 'dynamodb://a'", "0A000", &["dynamodb://"]);
    sandbox.fails("copy t from 'a' dateformat 'YYYY-WW'", "0A000", &["DATEFORMAT", "'WW'"]);
}

#[test]
fn options_that_make_no_sense_are_errors() {
    let sandbox = with_table();
    for (options, state, part) in [
        ("cvs", "42601", "CVS"),
        ("csv header", "42601", "IGNOREHEADER 1"),
        ("csv csv", "42601", "CSV twice"),
        ("csv escape", "42601", "CSV and ESCAPE"),
        ("parquet delimiter ','", "42601", "PARQUET and DELIMITER"),
        ("csv json 'auto'", "42601", "CSV and JSON"),
        ("gzip zstd", "42601", "GZIP and ZSTD"),
        ("maxerror 5 ignoreallerrors", "42601", "MAXERROR and IGNOREALLERRORS"),
        ("orc maxerror 5", "42601", "ORC and MAXERROR"),
        ("fixedwidth 'a:1' delimiter ','", "42601", "FIXEDWIDTH and DELIMITER"),
        ("fixedwidth 'a:1,b:2'", "22023", "2 widths"),
        ("fixedwidth 'a:0'", "22023", "a label and a width"),
        ("maxerror 100001", "22023", "0 to 100000"),
        ("comprows 5", "22023", "COMPROWS"),
        ("acceptinvchars 'é'", "22023", "one ASCII character"),
        ("quote '%'", "42601", "QUOTE needs CSV"),
        ("ignoreheader -1", "42601", "IGNOREHEADER"),
        ("delimiter '||'", "22023", "one ASCII character"),
        ("csv delimiter '\"'", "22023", "must differ"),
    ] {
        sandbox.fails(&format!("copy t from 'a' {options}"), state, &[part]);
    }
}

#[test]
fn a_path_is_a_prefix_of_files_and_folders() {
    let sandbox = Sandbox::new();
    sandbox.write("in/ev_1.csv", "1\n").write("in/ev_2/deep/x.csv", "20\n").write("in/other.csv", "300\n");
    sandbox.write("in/ev_2/_SUCCESS", "").write("in/ev_2/.x.csv.crc", b"crc\xff").write("in/ev_3.csv", "");
    sandbox.write("in/_also 100% #1", "4000\n");
    let absolute = sandbox.path("in/other.csv").display().to_string();
    for (path, sum) in [("in/ev_", "21"), ("in/", "4321"), ("./in", "4321"), ("in/ev_2/..", "4321"), (&absolute, "300")]
    {
        for fanout in [1, 5] {
            let load = format!(
                "drop table if exists t; create table t (id int); set fanout to {fanout}; copy t from '{path}'"
            );
            assert_eq!(sandbox.rows(&format!("{load}; select sum(id) from t")), [sum], "{path}");
        }
    }
    for path in ["in/nothing_", "nowhere/a.csv", "in/other.csv/x"] {
        sandbox.fails(&format!("copy t from '{path}'"), "58P01", &[path]);
    }
    sandbox.fails("copy t from 'in/*.csv'", "58P01", &["no wildcards"]);
    sandbox.write("lake/_delta_log/0.json", "{\"commitInfo\": {}}");
    sandbox.fails("copy t from 'lake/' parquet", "22P04", &["FORMAT AS DELTA"]);
}

#[test]
fn the_warehouse_itself_is_never_read() {
    let sandbox = with_table();
    std::os::unix::fs::symlink(sandbox.path("warehouse/head"), sandbox.path("link")).unwrap();
    for path in ["warehouse/head", "warehouse/../warehouse/", "ware", "./", "link"] {
        sandbox.fails(&format!("copy t from '{path}'"), "42501", &["warehouse's own"]);
    }
}

#[test]
fn a_column_list_orders_the_fields_and_the_rest_get_defaults() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "x,1\ny,2\n");
    sandbox.json("create table t (id int not null, price decimal(5,2) default 1 + 0.5, note varchar, name varchar)");
    let copy = "copy public.T (Name, \"id\") from 'a.csv' csv";
    let rows = sandbox.rows(&format!("{copy}; set fanout to 5; {copy}; select * from t order by id"));
    assert_eq!(rows, ["1|1.50|NULL|x", "1|1.50|NULL|x", "2|1.50|NULL|y", "2|1.50|NULL|y"]);
    sandbox.fails("copy t (name, nope) from 'a.csv' csv", "42703", &["nope"]);
    sandbox.fails("copy t (id, id) from 'a.csv' csv", "42701", &["id"]);
    sandbox.fails("copy t (name, note) from 'a.csv' csv", "23502", &["\"id\""]);
}

#[test]
fn one_bad_file_loads_none() {
    let sandbox = with_table();
    sandbox.write("in/1", "1\n").write("in/2", "2\nx\n").write("in/3", "3\n");
    sandbox.fails("set fanout to 5; copy t from 'in/'", "22P02", &["in/2, line 2"]);
    assert_eq!(sandbox.rows("select count(*) from t"), ["0"]);
}

#[test]
fn work_folders_are_loaded_only_if_the_prefix_names_them() {
    let sandbox = with_table();
    sandbox.write("p/a", "1\n").write("p/_temporary/0/a", "2\n").write("p/.staging/a", "3\n").write("p/_b", "4\n");
    for (prefix, ids) in [("p", &["1", "4"][..]), ("p/_temporary", &["2"][..]), ("p/.staging/", &["3"][..])] {
        assert_eq!(sandbox.rows(&format!("truncate t; copy t from '{prefix}'; select id from t order by 1")), ids);
    }
}

#[test]
fn a_name_that_is_not_utf8_fails_the_load() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = with_table();
    let folder = sandbox.write("p/a", "1\n").path("p");
    std::fs::write(folder.join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "2\n").unwrap();
    sandbox.fails("copy t from 'p/'", "22021", &["p/caf", "rename"]);
    assert_eq!(sandbox.rows("copy t from 'p/a'; select id from t"), ["1"]);
}

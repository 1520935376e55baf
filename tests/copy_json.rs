//! COPY from JSON.

use std::io::Write;

use crate::command::Sandbox;
use crate::copy::{load, refused};

const PETS: &str = "id int, name varchar(20)";

/// Loads `content` by a JSONPaths file that lists `paths`.
pub fn by_paths(columns: &str, content: impl AsRef<[u8]>, format: &str, paths: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.write("a.dat", content).write("a.dat.paths", serde_json::json!({"jsonpaths": paths}).to_string());
    sandbox.json(&format!("create table t ({columns})"));
    (sandbox, format!("copy t from 'a.dat' format as {format} 'a.dat.paths'; select * from t order by 1"))
}

/// The rows that MAXERROR lets through and the lines that it does not, which one task and five must agree on.
#[track_caller]
fn sifted(columns: &str, content: impl AsRef<[u8]>, options: &str) -> (Vec<String>, Vec<String>) {
    let [one, five] = [1, 5].map(|tasks| {
        let sandbox = Sandbox::new();
        let script =
            format!("set fanout to {tasks}; create table t ({columns}); copy t from 'a.dat' {options} maxerror 9999");
        let run = sandbox.write("a.dat", &content).run(&["sql", "-c", &script]);
        assert_eq!(run.status, Some(0), "{}", run.stderr);
        (sandbox.rows("select * from t order by 1"), sandbox.rows("select line_number from stl_load_errors order by 1"))
    });
    assert_eq!(one, five);
    one
}

#[test]
fn keys_find_their_columns_in_any_order() {
    let file = r#"{"name": "Rex", "toys": [{"id": 9}], "id": 1} {"id": 2}{"id": 3, "name": null}{"id": 4, "id": 5}"#;
    for options in ["json 'auto'", "format as json as 'auto'", "json"] {
        assert_eq!(load(PETS, file, options), ["1|Rex", "2|NULL", "3|NULL", "5|NULL"]);
    }
    refused("id int, name varchar not null", file, "json 'auto'", "23502", &["line 1", "\"name\""]);
    let sandbox = Sandbox::new();
    let script =
        "create table t (id int, name varchar default 'none'); copy t (id) from 'a' json 'auto'; select * from t";
    assert_eq!(sandbox.write("a", r#"{"id": 1, "name": "Rex"}"#).rows(script), ["1|none"]);
}

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let (rex, ada) = (r#"{"id": 1, "name": "Rex"}"#, r#"{"id": 2, "name": "Åda"}"#);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    write!(gzip, "{rex}\n{ada}").unwrap();
    let wide = format!("\u{feff}{rex}\r\n{ada}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gzip = gzip.finish().unwrap();
    refused(PETS, &gzip, "json 'auto'", "22P04", &["GZIP"]);
    refused(PETS, &wide, "json 'auto'", "22P04", &["ENCODING UTF16"]);
    for (content, options) in [
        (format!("\u{feff}{rex}\r\n\r\n  \r\n\u{feff}{ada}").into_bytes(), ""),
        (format!("{rex}\r{ada}\r").into(), ""),
        (format!("[{rex},{ada}]").into(), ""),
        (format!("\u{feff}[\r\n  {rex},\r\n  {ada}\r\n]\r\n[]").into(), ""),
        (format!("{rex}{ada}").replace(['{'], "{\n\t").replace(", ", ",\n\t").replace('}', "\n}").into(), ""),
        (format!("Pets, as of May\n\n{rex}\n{ada}\n").into(), "ignoreheader 2"),
        (br#"{"\u0069d": 1, "name": "Rex"}{"id": "2", "name": "\u00c5da"}"#.into(), ""),
        (gzip, "gzip"),
        (wide, "encoding utf16"),
    ] {
        assert_eq!(load(PETS, content, &format!("json 'auto' {options}")), ["1|Rex", "2|Åda"]);
    }
    for empty in ["", "\n", "[]", "[\n]\n"] {
        assert_eq!(load(PETS, empty, "json 'auto'"), [""; 0]);
    }
}

#[test]
fn keys_in_another_letter_case_are_never_passed_over_in_silence() {
    let file = r#"{"ID": 1, "Name": "Rex", "GRÖßE": 3}"#;
    assert_eq!(load("id int, name varchar, größe int", file, "json 'auto ignorecase'"), ["1|Rex|3"]);
    refused(PETS, file, "json 'auto'", "22P04", &["\"ID\"", "'auto ignorecase'"]);

    let script = format!("create table t ({PETS}); copy t from 'a' json 'auto'");
    let sandbox = Sandbox::new();
    let run = sandbox.write("a", r#"{"id": 1, "Name": "Rex"}"#).run(&["sql", "-c", &script]);
    assert!(run.stderr.contains("\"Name\"") && run.stderr.contains("'auto ignorecase'"), "{}", run.stderr);
    assert_eq!(sandbox.rows("select * from t"), ["1|NULL"]);
}

#[test]
fn a_file_is_refused_only_if_none_of_its_records_has_a_column() {
    let others = "{\"pet\": {\"id\": 1}}\n".repeat(9000);
    refused(PETS, &others, "json 'auto'", "22P04", &["no key matches", "\"pet\"", "JSONPaths"]);
    let rows = load("id int", others + "{\"id\": 7}", "json 'auto'");
    assert_eq!((rows.len(), rows[0].as_str()), (9001, "7"));
    assert_eq!(load(PETS, "{}", "json 'auto'"), ["NULL|NULL"]);
}

#[test]
fn every_type_loads_and_numbers_keep_every_digit() {
    let cases = [
        ("9007199254740993", "bigint", "9007199254740993"),
        ("-12345678901234567890.123456789012345678", "decimal(38,18)", "-12345678901234567890.123456789012345678"),
        ("1.999", "decimal(4,2)", "1.99"),
        ("125e-2", "decimal(4,2)", "1.25"),
        ("1.10", "varchar", "1.10"),
        ("0.1", "float8", "0.1"),
        (r#""-Infinity""#, "real", "-Infinity"),
        ("true", "boolean", "t"),
        ("0", "boolean", "f"),
        ("false", "varchar", "false"),
        (r#""""#, "int", "NULL"),
        (r#""""#, "varchar", ""),
        (r#""\\N""#, "varchar", "\\N"),
        (r#""a\\b\n\t\"\/\ud83d\udc1f""#, "varchar", "a\\b\n\t\"/🐟"),
        (r#""2031-05-09""#, "date", "2031-05-09"),
        (r#""2031-05-09T10:00:00.25+02:00""#, "timestamptz", "2031-05-09 08:00:00.25+00"),
        (r#""10:11:12""#, "time", "10:11:12"),
        (r#""00ff""#, "varbyte", "00ff"),
        ("{ \"a b\" : [1, \"\\\" \\\\\",\n null] }", "varchar", r#"{"a b":[1,"\" \\",null]}"#),
        (r#"{"z": 1.50, "a": [true]}"#, "super", r#"{"z":1.50,"a":[true]}"#),
        (r#""[1]""#, "super", r#""[1]""#),
        ("null", "super", "NULL"),
    ];
    let each = |spell: fn(usize, (&str, &str, &str)) -> String, between| {
        cases.into_iter().enumerate().map(|(index, case)| spell(index, case)).collect::<Vec<_>>().join(between)
    };
    let record = format!("{{{}}}", each(|index, (json, ..)| format!("\"c{index}\": {json}"), ","));
    let columns = each(|index, (_, to, _)| format!("c{index} {to}"), ",");
    assert_eq!(load(&columns, record, "json 'auto'"), [each(|_, (.., value)| value.into(), "|")]);
}

#[test]
fn the_conversion_options_apply() {
    for (json, to, option, value) in [
        (&b"1.999"[..], "decimal(4,2)", "roundec", "2.00"),
        (b"1936087200500", "timestamp", "timeformat 'epochmillisecs'", "2031-05-09 10:00:00.5"),
        (b"\"09.05.2031\"", "date", "dateformat 'DD.MM.YYYY'", "2031-05-09"),
        (b"\"soon\"", "date", "dateformat 'auto' acceptanydate", "NULL"),
        (b"\"\"", "varchar", "emptyasnull", "NULL"),
        (b"\" \"", "varchar", "blanksasnull", "NULL"),
        (b"\"a  \"", "varchar", "trimblanks", "a"),
        (b"[1, 2]", "varchar(3)", "truncatecolumns", "[1,"),
        (b"\"a\xffb\"", "varchar", "acceptinvchars '^'", "a^b"),
        (b"\"\xe9\"", "varchar", "encoding iso88591", "é"),
    ] {
        let file = [b"{\"v\": ", json, b"}"].concat();
        assert_eq!(sifted(&format!("v {to}"), file, &format!("json 'auto' {option}")).0, [value], "{option}");
    }
}

#[test]
fn an_error_names_the_line_the_column_and_the_cause() {
    let good = "{\"id\": 1}\n".repeat(3000);
    for (bad, state, parts) in [
        (&b"{\n \"id\": \"x\",\n \"name\": \"a\"\n}"[..], "22P02", &["line 3004", "\"id\"", "\"x\""][..]),
        (b"{\"id\": 1.5}", "22P02", &["line 3001", "DECIMAL"]),
        (b"{\"id\": 3000000000}", "22003", &["line 3001"]),
        (
            b"{\"name\": \"abcdefghijklmnopqrstu\"}",
            "22001",
            &["\"name\"", "\"; widen the column, or add TRUNCATECOLUMNS"],
        ),
        (b"{\"name\": \"\xe9\"}", "22021", &["line 3001", "ENCODING"]),
        (b"{\"name\": \"\\ud83d\"}", "22021", &["line 3001", "ACCEPTINVCHARS"]),
        (b"{\"gr\xf6\xdfe\": 1}", "22021", &["line 3001", "ENCODING"]),
        (b"{\n \"id\": 1,\n}", "22P04", &["line 3003", "a key in double quotes"]),
        (b"{'id': 1}", "22P04", &["line 3001", "double quotes"]),
        (b"{\"id\": NaN}", "22P04", &["line 3001", "NaN"]),
        (b"{\"id\": 007}", "22P04", &["line 3001", "07"]),
        (b"{\"name\": \"a\\xb\"}", "22P04", &["line 3001", "escape"]),
        (b"{\"id\": 1, \"name\": \"a", "22P04", &["line 3001", "breaks off"]),
        (b"{\"id\": 1},", "22P04", &["line 3001", "white space"]),
        (b"[1, \"Rex\"]", "22P04", &["line 3001", "JSONPaths"]),
    ] {
        refused(PETS, [good.as_bytes(), bad, b"\n", good.as_bytes()].concat(), "json 'auto'", state, parts);
    }
}

#[test]
fn maxerror_reads_on_after_a_bad_record_and_takes_no_part_of_it_for_a_row() {
    let lines = [
        r#"{"id": 1}"#,
        r#"{"id": 90, "friend": {"id": 91}"#,
        r#"{"id": 2}"#,
        r#"{"id":"#,
        r#"{"id": 3}"#,
        r#"d": 92, "friend": {"id": 93}}"#,
        "oops",
        r#"{"id": "x"}"#,
        r#"{"id": 4}{"id": 9 4}{"id": 5}"#,
        "{\n  \"friends\": [\n    {\"id\": 95}\n    {\"id\": 96}\n  ]\n}",
        "{\n  \"id\": 6\n}\n",
    ];
    let (rows, errors) = sifted("id int", lines.join("\n").repeat(200), "json 'auto'");
    let ids = (1..=6).flat_map(|id| vec![id.to_string(); 200]);
    assert_eq!(rows, ids.collect::<Vec<_>>());
    let lines = (0..200).flat_map(|round| [2, 4, 6, 7, 8, 9, 13].map(|line| (18 * round + line).to_string()));
    assert_eq!(errors, lines.collect::<Vec<_>>());
}

#[test]
fn a_malformed_outer_array_fails_whatever_maxerror_says() {
    refused(PETS, "[{\"id\": 1},\n{\"id\": }, {\"id\": 3}]", "json 'auto' maxerror 9", "22P04", &["line 2", "a value"]);
    refused(PETS, "[{\"id\": 1},\n{\"id\": 2}", "json 'auto' maxerror 9", "22P04", &["line 2", "cut short"]);
    assert_eq!(
        sifted(PETS, "[{\"id\": 1},\nnull,\n{\"id\": 3}]", "json 'auto'"),
        (vec!["1|NULL".into(), "3|NULL".into()], vec!["2".into()])
    );
}

#[test]
fn a_jsonpaths_file_reaches_any_depth_in_either_notation() {
    let file = r#"{"n": 1, "owner": {"first name": "Ida", "a.b": 5}, "toys": [{"kind": "ball"}, [7, 8]]} {"n": 2, "owner": 3}"#;
    let columns = "n int, owner varchar, dotted int, kind varchar, second int, toy varchar, whole super";
    let paths =
        ["$.n", "$.owner.first name", "$['owner']['a.b']", "$.toys[0].kind", "$['toys'][1][1]", "$.toys[0]", "$"];
    let (sandbox, copy) = by_paths(columns, file, "json", &paths);
    let whole = r#"{"n":1,"owner":{"first name":"Ida","a.b":5},"toys":[{"kind":"ball"},[7,8]]}"#;
    let first = format!(r#"1|Ida|5|ball|8|{{"kind":"ball"}}|{whole}"#);
    assert_eq!(sandbox.rows(&copy), [first.as_str(), r#"2|NULL|NULL|NULL|NULL|NULL|{"n":2,"owner":3}"#]);
}

#[test]
fn arrays_are_records_by_their_indexes() {
    let (sandbox, copy) = by_paths(PETS, "[\"Rex\", 1]\n[\n\"Ada\",\n2, 0]", "json", &["$[1]", "$[0]"]);
    assert_eq!(sandbox.rows(&copy), ["1|Rex", "2|Ada"]);
    sandbox.write("a.dat", "[\"Rex\", 1]\n[\"Ada\"]").fails(
        &copy,
        "22P04",
        &["line 2", "\"id\"", "index out of range"],
    );
}

#[test]
fn a_jsonpaths_file_is_checked_before_any_row_is_read() {
    let (sandbox, copy) = by_paths(PETS, r#"{"id": 1, "name": "Rex"}"#, "json", &["$.id"]);
    sandbox.fails(&copy, "22P04", &["a.dat.paths", "1 paths", "expects 2"]);
    for path in ["$.*", "$..name", "$.a[*]", "$[-1]", "$[?(@.a)]", "name", "", "$['a'"] {
        sandbox.write("a.dat.paths", format!(r#"{{"jsonpaths": ["$.id", "{path}"]}}"#));
        sandbox.fails(&copy, "22P04", &["invalid path", path]);
    }
    for paths in [r#"["$.id", "$.name"]"#, r#"{"jsonpaths": ["$.id", 2]}"#, r#"{"jsonpaths": []} {}"#] {
        sandbox.write("a.dat.paths", paths).fails(&copy, "22P04", &["a.dat.paths", "write it as"]);
    }
    sandbox.write("a.dat.paths", r#"{"jsonpaths": ["$.ID", "$.pet"]}"#).fails(
        &copy,
        "22P04",
        &["no path", "letter case"],
    );
    sandbox.fails("copy t from 'a.dat' json 'absent'", "58P01", &["absent"]);
    assert_eq!(sandbox.write("a.dat.paths", r#"{"other": []}"#).rows(&copy), ["1|Rex"]);
}

#[test]
fn noshred_loads_each_record_whole() {
    assert_eq!(
        load("doc super", "{\"Id\": 1}\n[{\"a\": null}, 2]", "json 'noshred'"),
        [r#"[{"a":null},2]"#, r#"{"Id":1}"#]
    );
    let script = "create table t (id int, doc super); copy t from 'a' json 'noshred'";
    Sandbox::new().write("a", "{}").fails(script, "22023", &["one SUPER column"]);
}

#[test]
fn a_record_has_limits_of_size_and_depth() {
    let nested = |depth| format!("{{\"id\": 1, \"deep\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(load("id int", nested(999), "json 'auto'"), ["1"]);
    refused("id int", nested(1000), "json 'auto'", "54000", &["line 1", "1000 levels"]);
    let padded = |bytes| format!("{{\"id\": 1}}\n{{\"pad\": \"{}\", \"id\": 2}}", "x".repeat(bytes));
    assert_eq!(load("id int", padded(5 << 20), "json 'auto'"), ["1", "2"]);
    refused("id int", padded(16 << 20), "json 'auto'", "54000", &["line 2", "16 MB"]);
}

#[test]
fn among_other_files_one_without_a_column_gives_nulls_and_a_notice() {
    let mut db = crate::harness::Db::new();
    let prefix = db.scratch().join("pets").display().to_string();
    std::fs::write(format!("{prefix}1"), "{\"id\": 7}").unwrap();
    std::fs::write(format!("{prefix}2"), "{\"pet\": 8}").unwrap();
    db.run("create table t (id int)");
    for fanout in [1, 3] {
        let copy = format!("set fanout to {fanout}; truncate t; copy t from '{prefix}' json 'auto'");
        let notices = db.run(&copy).summary.notices;
        assert!(notices.iter().any(|notice| notice.contains("pets2: no key matches")), "{notices:?}");
        assert_eq!(db.lines("select count(*), sum(id) from t"), ["2|7"]);
    }
}

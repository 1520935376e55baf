//! SUPER in files and in bulk. `sql/super_*.slt` have its SQL.

use std::fs::{self, File};

use arrow::array::AsArray;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::LogicalType;
use parquet::variant::{Variant, VariantDecimal4};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::command::Sandbox;
use crate::copy::{load, refused};
use crate::harness::Db;

const DOCUMENT: &str = r#"{"z":[1.50,"a string that is too long to be held in a view"],"a":300}"#;

fn with_document() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.json(&format!(
        "create table t (k int, s super, v int); insert into t values (1, json_parse('{DOCUMENT}'), 2), (3, null, 4)"
    ));
    let file = sandbox.files("warehouse/data").into_iter().find(|name| name.ends_with(".parquet")).unwrap();
    (sandbox, file)
}

#[test]
fn another_reader_finds_a_variant_with_the_columns_id() {
    let (sandbox, file) = with_document();
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(sandbox.path(&file)).unwrap()).unwrap();
    let group = reader.parquet_schema().root_schema().get_fields()[1].get_basic_info();
    assert!(matches!(group.logical_type_ref(), Some(LogicalType::Variant(_))), "{group:?}");
    assert_eq!((group.name(), group.id()), ("s", 2));

    let batch = reader.build().unwrap().next().unwrap().unwrap();
    assert!(batch.column(1).is_null(1));
    let [metadata, value] =
        ["metadata", "value"].map(|part| batch.column(1).as_struct()[part].as_binary::<i32>().value(0));
    let document = Variant::try_new(metadata, value).unwrap();
    assert_eq!(document.get_object_field("a"), Some(Variant::Int16(300)));
    let decimal = VariantDecimal4::try_new(150, 2).unwrap();
    assert_eq!(document.get_object_field("z").unwrap().get_list_element(0), Some(decimal.into()));
}

#[test]
fn damage_to_either_part_of_a_variant_is_found() {
    // The first is in its dictionary of names, and the second among its values.
    for sought in [&b"za"[..], b"too long"] {
        let (sandbox, file) = with_document();
        sandbox.run(&["check"]).succeeded();
        let mut bytes = fs::read(sandbox.path(&file)).unwrap();
        let at = bytes.windows(sought.len()).position(|window| window == sought).unwrap();
        bytes[at] ^= 1;
        sandbox.write(&file, bytes).fails("select s from t", "XX001", &[".parquet"]);
        let checked = sandbox.command(&["check"]).output().unwrap();
        assert!(!checked.status.success() && String::from_utf8_lossy(&checked.stderr).contains("fail their checksum"));
        assert_eq!(sandbox.rows("select sum(k + v) from t"), ["10"]);
    }
}

#[test]
fn a_warehouse_asks_for_the_feature_from_its_first_super_column_on() {
    let mut db = Db::new();
    let head = db.location().join("head");
    // The list of features in MessagePack.
    let needs_super = || fs::read(&head).unwrap().windows(22).any(|bytes| bytes == b"reader_features\x91\xa5super");
    db.run("create table t (k int); create temp table u (s super); insert into t select json_parse('1')");
    assert!(!needs_super());
    db.run("alter table t add column s super");
    assert!(needs_super());
    db.other().run(&format!("drop table t; {}", "create table v (k int); drop table v;".repeat(10)));
    assert!(needs_super());
}

#[test]
fn a_published_table_cannot_gain_a_super_column() {
    let mut db = Db::new();
    db.run("create table t (k int); publish table t");
    assert!(db.error("alter table t add column s super").message.contains("UNPUBLISH"));
    db.run("unpublish table t; alter table t add column s super");
}

#[test]
fn copy_reads_a_field_as_json() {
    let csv = "1,\"{\"\"b\"\": [1.0, \"\"x,y\"\"], \"\"a\"\": null}\"\n2,\n3,null\n4,\"\"\"text\"\"\"\n5,-7\n";
    assert_eq!(
        load("k int, s super", csv, "csv"),
        [r#"1|{"b":[1.0,"x,y"],"a":null}"#, "2|NULL", "3|null", "4|\"text\"", "5|-7"]
    );
    assert_eq!(load("k int, s super", "1|{\"a\": \"b\"}\n2|\\N\n", ""), [r#"1|{"a":"b"}"#, "2|NULL"]);
    refused("k int, s super", "1|[1]\n2|{a}\n", "", "22P02", &["line 2", "invalid JSON"]);
}

#[test]
fn a_value_may_have_16_mib_and_no_more() {
    let mut db = Db::new();
    let strings = vec!["w"; 128].join(", ");
    db.run(&format!("create table t as select array({strings}) as s from (select repeat('w', 65000) as w)"));
    db.run("insert into t select array_concat(s, s) from t; set fanout to 2");
    assert_eq!(db.lines("select size(s), get_array_length(s) from t order by s"), ["8320516|128", "16641028|256"]);
    assert_eq!(db.error("select array(s, s) from t").state.to_string(), "54000");
}

#[test]
fn a_long_array_is_not_copied_for_each_of_its_elements() {
    let mut db = Db::new();
    let numbers = (0..100_000).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
    db.run(&format!("create table t as select object('n', 1, 'a', json_parse('[{numbers}]'::varbyte(1000000))) as d"));
    let sql = "select count(*), sum(e + t.d.n), max(get_array_length(t.d.a)) from t, t.d.a e at i where t.d.a[i] = e";
    // Copies would take 70 GB.
    for fanout in [1, 3] {
        assert_eq!(db.lines(&format!("set fanout to {fanout}; {sql}")), ["100000|5000050000|100000"]);
        assert_eq!(db.lines("select (select sum(e) from t.d.a e where e > t.d.n) from t"), ["4999949999"]);
    }
}

#[test]
fn documents_come_back_from_files_and_tasks_as_they_went_in() {
    let mut random = StdRng::seed_from_u64(4);
    let documents: Vec<Value> = (0..300).map(|_| document(&mut random, 4)).collect();
    let mut db = Db::new();
    db.run("create table t (k int, s super); set fanout to 3");
    for (part, documents) in documents.chunks(100).enumerate() {
        let row = |(at, document): (usize, &Value)| {
            format!("({}, json_parse(from_hex('{}')))", 100 * part + at, hex::encode(format!("{document:#}")))
        };
        db.run(&format!(
            "insert into t values {}",
            documents.iter().enumerate().map(row).collect::<Vec<_>>().join(",")
        ));
    }
    assert_eq!(db.lines("select s from t order by k"), documents.iter().map(Value::to_string).collect::<Vec<_>>());
}

/// A Variant changes its layout at strings of 64 bytes, and at 256 members.
fn document(random: &mut StdRng, depth: u32) -> Value {
    let text = |random: &mut StdRng, most| -> String {
        (0..random.random_range(0..most))
            .map(|_| ['a', 'b', ' ', '"', '\\', '\n', 'é', '😀'][random.random_range(0..8)])
            .collect()
    };
    let (count, below) = if random.random_ratio(1, 20) {
        (random.random_range(250..300), 0)
    } else {
        (random.random_range(0..5), depth.saturating_sub(1))
    };
    match random.random_range(0..if depth == 0 { 4 } else { 10 }) {
        0 => Value::Null,
        1 => random.random::<bool>().into(),
        2 => (random.random::<i64>() >> random.random_range(0..64)).into(),
        3 => text(random, 60).into(),
        4..7 => (0..count).map(|_| document(random, below)).collect(),
        _ => (0..count).map(|_| (text(random, 9), document(random, below))).collect(),
    }
}

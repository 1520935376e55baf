//! COPY from ORC, as pyarrow writes it.

use std::path::Path;

use crate::command::{Run, Sandbox};
use crate::copy::{load, refused};
use crate::serve::python_with_arrow;

/// Runs Python in `folder`.
#[track_caller]
pub fn with_pyarrow(folder: &Path, code: &str) {
    Run::from(python_with_arrow().args(["-c", code]).current_dir(folder).output().unwrap()).succeeded();
}

/// A file of `columns`, which are Python for a list of arrays.
fn file(columns: &str, options: &str) -> Vec<u8> {
    let code = format!(
        "import pyarrow as pa, pyarrow.orc; from decimal import Decimal; from datetime import *; a = pa.array
columns = {columns}
pa.orc.write_table(pa.table(columns, names=[f'c{{n}}' for n in range(len(columns))]), 'a.orc', {options})"
    );
    let sandbox = Sandbox::new();
    with_pyarrow(&sandbox.path(""), &code);
    std::fs::read(sandbox.path("a.orc")).unwrap()
}

fn replaced(file: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = file.windows(old.len()).position(|bytes| bytes == old).expect("the bytes to replace");
    [&file[..at], new, &file[at + old.len()..]].concat()
}

#[test]
fn every_type_loads_with_every_compression() {
    let cases = [
        ("-128", "pa.int8()", "smallint", "-128"),
        ("-2**63", "pa.int64()", "bigint", "-9223372036854775808"),
        ("True", "None", "boolean", "t"),
        ("0.1", "pa.float32()", "real", "0.1"),
        ("Decimal('-12345678901234567890.123')", "pa.decimal128(38, 3)", "decimal(38,2)", "-12345678901234567890.12"),
        ("'señor'", "None", "varchar(6)", "señor"),
        ("b'\\x00\\xff'", "None", "varbyte", "00ff"),
        ("date(1, 1, 1)", "None", "date", "0001-01-01"),
        ("datetime(9999, 12, 31, 23, 59, 59, 999999)", "None", "timestamp", "9999-12-31 23:59:59.999999"),
        ("datetime(1, 1, 1)", "None", "timestamp", "0001-01-01 00:00:00"),
        ("datetime(1960, 5, 9, 1, 2, 3, 500000)", "None", "timestamp", "1960-05-09 01:02:03.5"),
        ("-1", "pa.timestamp('us', 'UTC')", "timestamptz", "1969-12-31 23:59:59.999999+00"),
        ("1936087200123456789", "pa.timestamp('ns')", "timestamp", "2031-05-09 10:00:00.123456"),
        ("1936087200", "pa.timestamp('s', 'Asia/Tokyo')", "timestamptz", "2031-05-09 10:00:00+00"),
        ("[[1, None], []]", "None", "super", "[[1,null],[]]"),
        ("[(1, 'a')]", "pa.map_(pa.int32(), pa.string())", "varchar", r#"{"1":"a"}"#),
        (
            "{'On': date(2031, 5, 9), 'at': datetime(2500, 1, 2, 3, 4), 'n': Decimal('1.50')}",
            "None",
            "super",
            r#"{"On":"2031-05-09","at":"2500-01-02 03:04:00","n":1.50}"#,
        ),
        ("'[1]'", "None", "super", "\"[1]\""),
    ];
    let arrays = cases.map(|(value, of, ..)| format!("a([{value}, None], {of})")).join(", ");
    let columns: Vec<_> = cases.iter().enumerate().map(|(index, case)| format!("c{index} {}", case.2)).collect();
    for compression in ["uncompressed", "zlib", "snappy", "lz4", "zstd"] {
        let file = file(&format!("[{arrays}]"), &format!("compression='{compression}'"));
        let rows = load(&columns.join(", "), file, "format as orc serializetojson");
        assert_eq!(rows, [cases.map(|case| case.3).join("|"), cases.map(|_| "NULL").join("|")], "{compression}");
    }
}

#[test]
fn a_union_loads_as_the_value_that_it_holds() {
    let union = "pa.UnionArray.from_sparse(a([0, 1, 0], pa.int8()), [a([7, 0, None]), a(['', 'b', ''])])";
    assert_eq!(
        load("id int, v super", file(&format!("[a([1, 2, 3]), {union}]"), ""), "orc"),
        ["1|7", "2|\"b\"", "3|NULL"]
    );
}

#[test]
fn a_timestamp_keeps_the_clock_of_the_writer_s_zone() {
    let file = file("[a([datetime(2031, 1, 9, 10), datetime(2031, 7, 9, 10)])]", "");
    let in_zone = |zone: &[u8]| replaced(&file, b"\x1a\x03GMT", &[b"\x1a\x03", zone].concat());
    // The stored seconds count from a midnight in winter, so in a summer of that zone the clock is an hour further.
    assert_eq!(load("t timestamp", in_zone(b"CET"), "orc"), ["2031-01-09 10:00:00", "2031-07-09 11:00:00"]);
    assert_eq!(load("t timestamp", in_zone(b"+08"), "orc"), ["2031-01-09 10:00:00", "2031-07-09 10:00:00"]);
    refused("t timestamp", in_zone(b"XYZ"), "orc", "0A000", &["time zone", "XYZ"]);
}

#[test]
fn stripes_are_shared_out_and_columns_go_by_position() {
    let lists = "a([list(range(n % 7 if n % 500 else 900)) for n in range(20000)])";
    let options = "stripe_size=4096, batch_size=1000, compression_block_size=65536, dictionary_key_size_threshold=1";
    let file = file(&format!("[a(range(12769, 32769)), a([str(n % 3) for n in range(20000)]), {lists}]"), options);
    let row = |n: usize| {
        let list = Vec::from_iter(0..if n.is_multiple_of(500) { 900 } else { n % 7 });
        format!("{}|{}|{}|NULL", 12_769 + n, n % 3, serde_json::json!(list))
    };
    assert_eq!(
        load("c2 int, c1 int, c0 super, more int", &file, "orc fillrecord"),
        Vec::from_iter((0..20_000).map(row))
    );
    refused("id smallint, b int, c super", &file, "orc", "22003", &["row 20000, column \"id\"", "by position"]);
    refused("id int", &file, "orc", "22P04", &["3 columns (c0, c1, c2)", "expects 1"]);
}

#[test]
fn acceptinvchars_mends_text() {
    let (sandbox, file) = (Sandbox::new(), replaced(&file("[a(['a', 'pear', 'z'])]", ""), b"pear", b"p\xe9ar"));
    refused("s varchar", &file, "orc", "22021", &["ACCEPTINVCHARS"]);
    let script = "create table t (s varchar); copy t from 'a' orc acceptinvchars; select * from t order by 1";
    assert_eq!(sandbox.write("a", file).rows(script), ["a", "p?ar", "z"]);
}

#[test]
fn a_damaged_file_is_one_clear_error() {
    let good = file("[a([[7] * 300] * 3)]", "");
    refused("v super", &good[..good.len() - 1], "orc", "22P04", &["cut short"]);
    refused("v super", "1\n2\n", "orc", "22P04", &["not an ORC file", "CSV"]);
    // The list becomes its own element.
    refused("v super", replaced(&good, b"\x08\x0a\x12\x01\x02", b"\x08\x0a\x12\x01\x01"), "orc", "22P04", &["damaged"]);
    // Three lengths of two bytes become three of eight.
    refused("v super", replaced(&good, b"\x08\x01\x2c", b"\x38\x01\x2c"), "orc", "22P04", &["damaged"]);
    assert_eq!(load("v super", "", "orc"), [""; 0]);
}

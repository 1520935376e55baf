//! The reference of functions is complete and current, and the SQL files call all that it lists.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use mayfly_dialect::reference::{entries, page};
use sqllogictest::{DefaultColumnType, QueryExpect, Record};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_page_of_functions_is_current() {
    let path = in_project("docs/functions.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "run this test with UPDATE_DOCS=1 to rewrite the page");
}

#[test]
fn every_function_has_an_entry() {
    let bare: Vec<_> = entries().filter(|entry| entry.usage.is_empty() || entry.summary.is_empty()).collect();
    assert!(bare.is_empty(), "give these a `.doc`: {:?}", bare.iter().map(|entry| entry.names).collect::<Vec<_>>());
}

#[test]
fn every_name_of_a_function_is_called_by_a_query_whose_rows_are_checked() {
    let (mut words, mut calls) = (HashSet::new(), HashSet::new());
    let files = in_project("tests/sql").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|end| end == "slt")) {
        for record in sqllogictest::parse_file::<DefaultColumnType>(&file).unwrap() {
            let Record::Query { sql, expected: QueryExpect::Results { .. }, .. } = record else { continue };
            let is_end = |next: char| !next.is_alphanumeric() && next != '_';
            for piece in sql.to_lowercase().split_inclusive(is_end) {
                calls.extend(piece.strip_suffix('(').map(str::to_owned));
                words.insert(piece.trim_end_matches(is_end).to_owned());
            }
        }
    }
    // Some, like SYSDATE, are written without brackets.
    let missing = entries().flat_map(|entry| {
        let found = if entry.usage.lines().all(|usage| usage.contains('(')) { &calls } else { &words };
        entry.names.iter().filter(move |name| !found.contains(**name))
    });
    assert_eq!(missing.collect::<Vec<_>>(), [&""; 0], "no query in tests/sql calls these");
}

//! The system tables about past loads. A superuser sees all of them, and another user their own.

use mayfly_catalog::SqlType;
use mayfly_dialect::DATABASE;
use mayfly_sources::{FileRead, Finding};

use super::details::Detail;
use super::oids::{Oids, Part};
use super::overview::Overview;
use super::table::{Row, SystemTable};
use super::visibility::shows_work_of;
use crate::loads::Load;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "stl_load_errors",
        "userid int4, slice int4 = 0, tbl oid, starttime timestamp, session int4, query int4, filename text,
        line_number int8, colname name, type name, col_length name, position int4, raw_line text, raw_field_value text,
        err_code int4, err_reason text, is_partial int4 = 0, start_offset int8 = 0, copy_job_id int8",
        |overview| {
            each_finding(overview, rejects, |load, file, it| {
                let what = row![it.origin.position, &it.origin.raw_line, &it.origin.raw_value, code(it), reason(it)];
                [place(load, file, it), column(it), what, row![load.job]].concat()
            })
        },
    )
    .needing(Detail::LoadFindings, &[]),
    SystemTable::view(
        "sys_load_error_detail",
        "user_id int4, query_id int8, transaction_id int8 = NULL, session_id int4, database_name name, table_id oid,
        start_time timestamp, file_name text, line_number int8, column_name name, column_type name, column_length name,
        position int4, error_code int4, error_message text",
        |overview| {
            each_finding(overview, rejects, |load, file, it| {
                let place = row![table(load), load.subject.started, &file.name, it.origin.line];
                [session(load), place, column(it), row![it.origin.position, code(it), reason(it)]].concat()
            })
        },
    )
    .needing(Detail::LoadFindings, &[]),
    SystemTable::view(
        "stl_loaderror_detail",
        "userid int4, slice int4 = 0, session int4, query int4, filename text, line_number int8, field int4,
        colname name, value text, is_null int4, type name, col_length name",
        |overview| {
            each_finding(overview, rejects, |load, file, it| {
                let (column, value) = (column(it), &it.origin.raw_value);
                let place = row![load.user_id, load.pid, load.number, &file.name, it.origin.line, it.field];
                [place, column[..1].to_vec(), row![value, i32::from(value.is_empty())], column[1..].to_vec()].concat()
            })
        },
    )
    .needing(Detail::LoadFindings, &[]),
    SystemTable::view(
        "stl_replacements",
        "userid int4, slice int4 = 0, tbl oid, starttime timestamp, session int4, query int4, filename text,
        line_number int8, colname name, raw_line text",
        |overview| {
            each_finding(overview, replacements, |load, file, it| {
                [place(load, file, it), column(it)[..1].to_vec(), row![&it.origin.raw_line]].concat()
            })
        },
    )
    .needing(Detail::LoadFindings, &[]),
    SystemTable::view(
        "stl_load_commits",
        "userid int4, query int4, slice int4 = 0, name text, filename text, byte_offset int4 = 0, lines_scanned int8,
        errors int8, curtime timestamp, status int4 = 1, file_format name, is_partial int4 = 0, start_offset int8 = 0,
        copy_job_id int8",
        |overview| {
            each_loaded_file(overview, |load, file| {
                let (name, lines) = (&file.name, file.rows + file.rejected);
                row![load.user_id, load.number, name, name, lines, file.rejected, load.ended, format(load), load.job]
            })
        },
    )
    .needing(Detail::Loads, &[]),
    SystemTable::view(
        "sys_load_detail",
        "user_id int4, query_id int8, file_name text, bytes_scanned int8, lines_scanned int8, record_time timestamp,
        splits_scanned int4 = NULL, start_time timestamp, end_time timestamp",
        |overview| {
            each_loaded_file(overview, |load, file| {
                let (lines, started) = (file.rows + file.rejected, load.subject.started);
                row![load.user_id, load.number, &file.name, file.bytes, lines, load.ended, started, load.ended]
            })
        },
    )
    .needing(Detail::Loads, &[]),
    SystemTable::view(
        "sys_load_history",
        "user_id int4, query_id int8, transaction_id int8 = NULL, session_id int4, database_name name, status name,
        table_name name, start_time timestamp, end_time timestamp, duration int8, data_source text, file_format name,
        loaded_rows int8, loaded_bytes int8, source_file_count int4, source_file_bytes int8, file_count_scanned int4,
        file_bytes_scanned int8, error_count int8, copy_job_id int8",
        |overview| visible(overview, overview.loads()).map(history).collect(),
    )
    .needing(Detail::Loads, &[]),
];

fn history(load: &Load) -> Row {
    let Load { subject, total, file_count, .. } = load;
    let (status, name) =
        (if load.is_aborted { "aborted" } else { "completed" }, subject.table.as_ref().map(|it| &it.1));
    let micros = (load.ended - subject.started).to_std().unwrap_or_default().as_micros() as u64;
    let (rows, bytes) = if has_loaded(load) { (total.rows, total.bytes) } else { (0, 0) };
    let what = row![status, name, subject.started, load.ended, micros, &subject.source, format(load), rows, bytes];
    [session(load), what, row![*file_count, total.bytes, *file_count, total.bytes, total.rejected, load.job]].concat()
}

fn visible<'l>(overview: &Overview, loads: &'l [Load]) -> impl Iterator<Item = &'l Load> {
    let who = overview.who.clone();
    loads.iter().filter(move |load| shows_work_of(&who, load.user_id))
}

fn each_finding(
    overview: &Overview,
    kind: fn(&FileRead) -> &[Finding],
    row: fn(&Load, &FileRead, &Finding) -> Row,
) -> Vec<Row> {
    let files =
        visible(overview, overview.load_findings()).flat_map(|load| load.files.iter().map(move |it| (load, it)));
    files.flat_map(|(load, file)| kind(file).iter().map(move |finding| row(load, file, finding))).collect()
}

fn each_loaded_file(overview: &Overview, row: fn(&Load, &FileRead) -> Row) -> Vec<Row> {
    let loads = visible(overview, overview.loads()).filter(|load| has_loaded(load));
    loads.flat_map(|load| load.files.iter().map(move |file| row(load, file))).collect()
}

fn rejects(file: &FileRead) -> &[Finding] {
    &file.rejects
}

fn replacements(file: &FileRead) -> &[Finding] {
    &file.replacements
}

fn has_loaded(load: &Load) -> bool {
    !load.is_aborted && !load.subject.no_load
}

/// How the SYS views begin.
fn session(load: &Load) -> Row {
    row![load.user_id, load.number, load.pid, DATABASE]
}

/// How the STL views of findings begin.
fn place(load: &Load, file: &FileRead, finding: &Finding) -> Row {
    row![load.user_id, table(load), load.subject.started, load.pid, load.number, &file.name, finding.origin.line]
}

/// The OID follows from the id, so it is known after the table has gone.
fn table(load: &Load) -> Option<u32> {
    load.subject.table.as_ref().map(|(id, _)| Oids::default().take(*id, Part::Itself))
}

/// Its name, type and length. They are blank if no one column is at fault.
fn column(finding: &Finding) -> Row {
    let Some((name, sql_type)) = &finding.column else { return row!["", "", ""] };
    let length = match sql_type {
        SqlType::Char(bytes) | SqlType::Varchar(bytes) | SqlType::Varbyte(bytes) => bytes.to_string(),
        SqlType::Decimal { precision, scale } => format!("{precision},{scale}"),
        _ => "0".to_owned(),
    };
    row![name, if matches!(sql_type, SqlType::Char(_)) { "char" } else { sql_type.short_name() }, length]
}

fn code(finding: &Finding) -> u32 {
    finding.code.into()
}

fn reason(finding: &Finding) -> &String {
    &finding.error.message
}

fn format(load: &Load) -> String {
    format!("{:?}", load.subject.format).to_ascii_lowercase().replace("delimited", "text")
}

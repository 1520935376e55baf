//! The system tables that are read from the journal. A user sees their own rows.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use itertools::Itertools;
use mayfly_catalog::Result;
use mayfly_dialect::DATABASE;
use tokio::sync::OnceCell;

use super::details::Detail;
use super::overview::Overview;
use super::table::{Row, SystemTable};
use super::visibility::shows_work_of;
use crate::Warehouse;
use crate::journal::{Deed, Entry, Query, Spending};
use crate::procedures::Message;
use crate::timeline::Work;

/// Each table shows the newest entries, up to this many.
const ENTRIES_SHOWN: usize = 200_000;
/// A statement has a row of `sys_query_detail` for each of up to thousands of tasks.
const DETAILS_SHOWN: usize = 500_000;

pub(super) const TABLES: &[SystemTable] = &[
    SystemTable::view(
        "sys_query_history",
        "user_id int4, query_id int8, query_label text, transaction_id int8, session_id int4, database_name name,
        query_type name, status name, result_cache_hit bool, start_time timestamp, end_time timestamp, elapsed_time int8,
        queue_time int8, execution_time int8, error_message text, returned_rows int8, returned_bytes int8 = NULL,
        query_text text, username name, workgroup name, sqlstate name, statement_id name, tasks int8, rows_scanned int8,
        bytes_scanned int8, compute_seconds float8, cost_usd float8, predicted_time int8",
        |overview| queries(overview).map(|(entry, query)| history(entry, query)).collect(),
    )
    .needing(Detail::Journal(Part::Queries), &[]),
    SystemTable::view(
        "sys_query_detail",
        "user_id int4, query_id int8, statement_id name, child_query_sequence int4 = 1, segment_id int4, step_name text,
        source_segments text, metrics_level name, task_id int4, tasks int8, start_time timestamp, end_time timestamp,
        duration int8, input_rows int8, input_bytes int8, output_rows int8, output_bytes int8",
        |overview| queries(overview).rev().flat_map(|(entry, query)| details(entry, query)).take(DETAILS_SHOWN).collect(),
    )
    .needing(Detail::Journal(Part::Queries), &[]),
    SystemTable::view(
        "sys_procedure_messages",
        "user_id int4, query_id int8, statement_id name, record_time timestamp, log_level name, message text, line_number int4",
        |overview| {
            let said = queries(overview).flat_map(|(entry, query)| query.messages.iter().map(move |it| (entry, query, it)));
            let row = |(entry, query, it): (&Entry, &Query, &Message)| {
                row![entry.payer.user_id, query.id, &query.statement, it.time, &it.level, &it.text, it.line]
            };
            said.map(row).collect()
        },
    )
    .needing(Detail::Journal(Part::Queries), &[]),
    SystemTable::view(
        "sys_connection_log",
        "event name, record_time timestamp, remote_host name, remote_port name, session_id int4, database_name name,
        user_name name, auth_method name, duration int8, application_name name",
        |overview| entries(&overview.details.journal.connections).filter_map(|it| connection(it)).collect(),
    )
    .needing(Detail::Journal(Part::Connections), &[]),
    SystemTable::view(
        "sys_audit_log",
        "record_time timestamp, event name, user_id int4, user_name name, login_name name, remote_host name,
        query_id int8, transaction_id int8, query_text text, error_message text",
        |overview| entries(&overview.details.journal.audit).map(|it| audit(it)).collect(),
    )
    .needing(Detail::Journal(Part::Audit), &[]),
    SystemTable::view(
        "sys_serverless_usage",
        "start_time timestamp, end_time timestamp, compute_seconds float8, charged_seconds float8, user_id int4,
        user_name name, workgroup name, query_group text, statements int8, gb_seconds float8, invocations int8,
        transitions int8, s3_gets int8, s3_puts int8, cost_usd float8",
        |overview| entries(&overview.details.journal.spending).map(usage).collect(),
    )
    .needing(Detail::Journal(Part::Spending), &[]),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Queries,
    Connections,
    Audit,
    Spending,
}

#[derive(Default)]
pub(super) struct Journal {
    queries: OnceCell<Vec<Arc<Entry>>>,
    connections: OnceCell<Vec<Arc<Entry>>>,
    audit: OnceCell<Vec<Arc<Entry>>>,
    spending: OnceCell<Vec<Spending>>,
}

impl Overview {
    pub(super) async fn load_journal(&self, part: Part, warehouse: &Warehouse) -> Result<()> {
        let Journal { queries, connections, audit, spending } = &self.details.journal;
        let is_own = |user| shows_work_of(&self.who, user);
        let recent = |is_of_kind: fn(&Deed) -> bool| {
            warehouse.recent_entries(ENTRIES_SHOWN, move |it| is_of_kind(&it.deed) && is_own(it.payer.user_id))
        };
        let audited =
            || warehouse.audited(ENTRIES_SHOWN, |it| is_own(it.payer.user_id) || self.who.is_security_admin());
        match part {
            Part::Queries => queries.get_or_try_init(|| recent(|it| matches!(it, Deed::Statement(_)))).await.map(drop),
            Part::Connections => {
                connections.get_or_try_init(|| recent(|it| matches!(it, Deed::Connection(_)))).await.map(drop)
            }
            Part::Audit => audit.get_or_try_init(audited).await.map(drop),
            Part::Spending => spending.get_or_try_init(|| warehouse.spending(is_own)).await.map(drop),
        }
    }
}

fn entries<T>(loaded: &OnceCell<Vec<T>>) -> impl DoubleEndedIterator<Item = &T> {
    loaded.get().into_iter().flatten()
}

fn queries(overview: &Overview) -> impl DoubleEndedIterator<Item = (&Entry, &Query)> {
    entries(&overview.details.journal.queries).filter_map(|entry| Some((&**entry, entry.query()?)))
}

fn history(Entry { time, payer, bill, .. }: &Entry, query: &Query) -> Row {
    let Query { stats, error, queued, .. } = query;
    let elapsed = (*time - query.started).to_std().unwrap_or_default();
    let [elapsed, queued, running] = [elapsed, *queued, elapsed.saturating_sub(*queued)].map(micros);
    let (message, state) = error.as_ref().map(|error| (&error.message, error.state.to_string())).unzip();
    [
        row![payer.user_id, query.id, &payer.query_group, payer.transaction, payer.pid, DATABASE],
        row![query.class.kind.to_string(), query.status(), stats.result_cache_hit, query.started, *time],
        row![elapsed, queued, running, message, query.rows, &query.text, &payer.user, &payer.workgroup, state],
        row![&query.statement, stats.tasks, stats.rows_scanned, stats.bytes_scanned],
        row![bill.usage.function_ms as f64 / 1e3, bill.cost_usd, query.predicted.map(micros)],
    ]
    .concat()
}

/// A row for each stage, and one for each of its tasks.
fn details(entry: &Entry, query: &Query) -> Vec<Row> {
    let cells = |Work { span: (start, end), scanned, output }: &Work| {
        let ((rows, bytes), (rows_out, bytes_out)) = (scanned.unzip(), output.unzip());
        let [from, to] = [start, end].map(|micros| DateTime::from_timestamp_micros(*micros));
        row![from, to, (end - start).max(0) as u64, rows, bytes, rows_out, bytes_out]
    };
    let mut rows = Vec::new();
    for (number, stage) in &query.timeline.0 {
        let sources = stage.reads.iter().map(|read| read + 1).join(",");
        let head = row![entry.payer.user_id, query.id, &query.statement, number + 1, stage.steps.join(", "), sources];
        rows.push([head.clone(), row!["segment", None::<u32>, stage.task_count], cells(&stage.total)].concat());
        let task = |(work, number): (&Work, u32)| [head.clone(), row!["task", number, 1], cells(work)].concat();
        rows.extend(stage.tasks.iter().zip(1..).map(task));
    }
    rows
}

fn connection(Entry { time, payer, deed, .. }: &Entry) -> Option<Row> {
    let Deed::Connection(it) = deed else { return None };
    let (host, port) = it.peer.map(|peer| (peer.ip().to_canonical().to_string(), u32::from(peer.port()))).unzip();
    let (event, duration) = (it.event.to_string(), micros(it.duration));
    Some(row![event, *time, host, port, payer.pid, DATABASE, &payer.user, &it.method, duration, &it.application])
}

fn audit(entry: &Entry) -> Row {
    let (Entry { time, payer, deed, .. }, query) = (entry, entry.query());
    let host =
        if let Deed::Connection(it) = deed { it.peer.map(|peer| peer.ip().to_canonical().to_string()) } else { None };
    let (login, message) =
        (payer.login.as_ref().unwrap_or(&payer.user), query.and_then(|it| Some(&it.error.as_ref()?.message)));
    let who = row![*time, entry.audited_as(), Some(payer.user_id).filter(|id| *id > 0), &payer.user, login, host];
    [who, row![query.map(|it| it.id), payer.transaction, query.map(|it| &it.text), message]].concat()
}

fn usage(it: &Spending) -> Row {
    let (usage, seconds) = (it.usage, it.usage.function_ms as f64 / 1e3);
    let counts =
        row![usage.gb_seconds, usage.invocations, usage.transitions, usage.s3_gets, usage.s3_puts, it.cost_usd];
    [
        row![it.start, it.end, seconds, seconds, it.user_id, &it.user, &it.workgroup, &it.query_group, it.statements],
        counts,
    ]
    .concat()
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

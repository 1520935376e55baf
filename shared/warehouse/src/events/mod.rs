//! Batches of events that are posted to a table. docs/events.md describes them.
//!
//! A batch is a COPY as far as its checks, its privileges and its bill go. But its rows join those of the other batches
//! that are waiting, and one of their senders writes and commits them all, with a receipt for each key.

mod notes;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::physical_plan::collect;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{
    Error, Object, Progress, Receipt, Result, SqlState, SqlType, Table, Transaction, checksum, encode,
};
use mayfly_dialect::copy::Format;
use mayfly_dialect::{IntoSql, Statement, in_quotes};
use mayfly_sources::Stdin;
use mayfly_sources::external::without_advice;
use parking_lot::Mutex;
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::sync::oneshot;

use crate::engine::{Engine, Layout};
use crate::execution::RunId;
use crate::pipeline::Pipeline;
use crate::statements::{Action, Context};
use crate::upkeep::Unread;
use crate::workgroups::{Role, Wish};
use crate::writing::write_rows;
use crate::{Session, Warehouse};

/// While several senders are at work, a table gets at most one commit in this time.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Posted {
    pub rows: u64,
    /// The table had taken the batch before.
    pub duplicate: bool,
}

pub(crate) struct Posting {
    key: String,
    checksum: u64,
    sender: u32,
    file: NamedTempFile,
    /// Other senders are in this process, and not in sandboxes of their own.
    is_lasting: bool,
    posted: OnceLock<Posted>,
}

struct Batch {
    key: String,
    receipt: Receipt,
    rows: Vec<RecordBatch>,
}

/// Each is answered with the receipt that its key then has.
type Waiting = Vec<(Batch, oneshot::Sender<Result<Receipt>>)>;

/// By the [`shape_of`] a table for which somebody is committing, the batches that wait for that to end.
#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<HashMap<u64, Waiting>>);

impl Warehouse {
    /// Returns when the events are committed. `table` is a name as SQL writes it, and `body` has JSON objects.
    pub async fn post_events(
        &self,
        session: &mut Session,
        table: &str,
        (key, body): (&str, &[u8]),
        is_lasting: bool,
    ) -> Result<Posted> {
        let name = match session.parse(&format!("LOCK {table}")) {
            Ok(Statement::Lock(names)) if names.len() == 1 => {
                names[0].schema.iter().chain([&names[0].name]).map(|it| in_quotes(it)).join(".")
            }
            _ => return Err(Error::new(SqlState::UNDEFINED_TABLE, format!("\"{table:.200}\" is not a table's name"))),
        };
        let file = NamedTempFile::new().and_then(|mut file| file.write_all(body).map(|()| file));
        let (file, key) = (
            file.map_err(|cause| Error::io("a temporary file", &cause))?,
            RunId::derived(&format!("{} {key}", session.user_id)),
        );
        let posting = Arc::new(Posting {
            key: key.to_string(),
            checksum: checksum(body),
            sender: rand::random(),
            file,
            is_lasting,
            posted: OnceLock::new(),
        });
        let sql = format!("COPY {name} FROM STDIN JSON 'auto ignorecase' DATEFORMAT 'auto' TIMEFORMAT 'auto'");
        let warehouse = Self { posting: Some(posting.clone()), ..self.with_stdin(posting.clone()) };
        warehouse.execute(session, &sql, &mut Unread, &Progress::default()).await.map_err(for_sender)?;
        posting.posted.get().copied().ok_or_else(|| Error::internal("the events were not posted"))
    }

    async fn commit_in_process(&self, table: &Arc<Table>, batch: Batch) -> Result<Receipt> {
        let (shape, (reply, outcome)) = (shape_of(table)?, oneshot::channel());
        let is_first = {
            let mut all = self.machine.mailboxes.0.lock();
            let is_first = !all.contains_key(&shape);
            all.entry(shape).or_default().push((batch, reply));
            is_first
        };
        if is_first {
            // It outlasts this request, whose client may go.
            tokio::spawn(
                Self { tab: None, progress: Progress::default(), posting: None, stdin: None, ..self.clone() }
                    .empty_mailbox(table.clone(), shape),
            );
        }
        outcome.await.map_err(Error::internal)?
    }

    async fn empty_mailbox(self, table: Arc<Table>, shape: u64) {
        let take = || {
            let mut all = self.machine.mailboxes.0.lock();
            all.remove(&shape).filter(|waiting| !waiting.is_empty()).inspect(|_| _ = all.insert(shape, Vec::new()))
        };
        while let Some(waiting) = take() {
            let ((batches, replies), next): ((Vec<_>, Vec<_>), _) =
                (waiting.into_iter().unzip(), tokio::time::Instant::now() + PAUSE);
            let (warehouse, table, is_crowded) = (self.clone(), table.clone(), replies.len() > 1);
            let outcomes = tokio::spawn(async move { warehouse.commit_batches(&table, batches).await }).await;
            let outcomes = outcomes.unwrap_or_else(|panic| Err(Error::internal(panic)));
            replies
                .into_iter()
                .zip(0..)
                .for_each(|(reply, at)| _ = reply.send(outcomes.as_ref().map(|all| all[at]).map_err(Error::clone)));
            if is_crowded {
                tokio::time::sleep_until(next).await;
            }
        }
    }

    /// Leaves out those whose keys the table has. A lost race makes each sender's statement begin again.
    async fn commit_batches(&self, table: &Arc<Table>, batches: Vec<Batch>) -> Result<Vec<Receipt>> {
        let mut transaction = self.begin().await?;
        let table = unchanged(&mut transaction, table).await?;
        let keys = batches.iter().map(|batch| batch.key.as_str()).sorted().dedup().collect_vec();
        let receipts = keys.iter().zip(transaction.receipts(table.id, &keys).await?);
        let known: HashMap<_, _> = receipts.filter_map(|(key, receipt)| Some((key.to_string(), receipt?))).collect();
        let (mut new, mut rows, mut outcomes) = (BTreeMap::new(), Vec::new(), Vec::new());
        for batch in batches {
            let earlier = known.get(&batch.key).or(new.get(&batch.key)).copied();
            outcomes.push(earlier.unwrap_or(batch.receipt));
            if earlier.is_none() {
                new.insert(batch.key, batch.receipt);
                rows.extend(batch.rows);
            }
        }
        if !new.is_empty() {
            let (count, engine) = (
                rows.iter().map(RecordBatch::num_rows).sum::<usize>(),
                Engine::new(self, &Session::default(), Layout::Local),
            );
            let files =
                write_rows(&table, transaction.stamp(), stream::iter(rows).map(Ok), engine.state.task_ctx()).await?;
            transaction.changes().append(table.id, files);
            transaction.add_receipts(table.id, new, self.now()).await?;
            self.commit(transaction.into_changes(), format!("COPY {count}")).await?;
        }
        Ok(outcomes)
    }
}

impl Posting {
    /// `load` is the COPY of its file.
    pub async fn deliver(&self, context: &mut Context<'_>, table: Arc<Table>, load: Pipeline) -> Result<Action> {
        let (warehouse, engine) = (context.warehouse, context.engine);
        let receipt = context.transaction.untraced().receipts(table.id, &[&self.key]).await?.pop().flatten();
        let receipt = match receipt {
            Some(receipt) => receipt,
            None => {
                context.take_turn(Wish { weight: 0, fans_out: false, role: Role::Plain, is_light: false }).await?;
                let rows =
                    collect(load.source.physical(engine, Layout::Local).await?, engine.state.task_ctx()).await.sql()?;
                warehouse.vacate().await;
                let count = rows.iter().map(|it| it.num_rows() as u64).sum();
                let receipt = Receipt { checksum: self.checksum, rows: count, sender: self.sender };
                let batch = Batch { key: self.key.clone(), receipt, rows };
                match self.is_lasting {
                    true => warehouse.commit_in_process(&table, batch).await?,
                    false => warehouse.commit_through_notes(&table, batch).await?,
                }
            }
        };
        if receipt.checksum != self.checksum {
            return Err(Error::new(
                SqlState::OBJECT_IN_USE,
                "the table has taken other events under this Idempotency-Key; give each batch its own",
            ));
        }
        _ = self.posted.set(Posted { rows: receipt.rows, duplicate: receipt.sender != self.sender });
        Ok(Action::Commit("COPY"))
    }
}

impl Stdin for Posting {
    fn receive(&self, _: Vec<SqlType>, _: Format) -> BoxFuture<'_, Result<PathBuf>> {
        Box::pin(std::future::ready(Ok(self.file.path().to_owned())))
    }
}

/// A sender has written no COPY, and has none of its options.
fn for_sender(error: Error) -> Error {
    match error.message.strip_prefix("STDIN") {
        Some(rest) => Error::new(error.state, format!("the batch{}", without_advice(rest))),
        None => error,
    }
}

/// Batches can be written together if they were made for the same columns of the same table.
fn shape_of(table: &Table) -> Result<u64> {
    Ok(checksum(&encode(&(table.id, &table.definition.columns))?))
}

async fn unchanged(transaction: &mut Transaction, table: &Table) -> Result<Arc<Table>> {
    match transaction.object_by_id(table.id).await? {
        Some(Object::Table(now)) if now.definition.columns == table.definition.columns => Ok(now),
        _ => Err(Error::new(
            SqlState::SERIALIZATION_FAILURE,
            format!("\"{}\" has changed; send the batch again", table.full_name()),
        )),
    }
}

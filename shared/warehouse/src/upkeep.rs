//! Upkeep: what tables need and nobody asks for. Each chore is an ordinary statement, so it can fan out, gives way to
//! writers, and may be cut short at any point. The maintain state machine and [`Warehouse::maintain`] both work
//! through [`Warehouse::survey`] and [`Warehouse::due`], and then collect garbage.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use mayfly_catalog::{Collected, Error, Object, Progress, Result, Snapshot, SqlState, Table, TableId, Transaction};
use mayfly_dialect::in_quotes;
use mayfly_storage::is_stale;
use serde::{Deserialize, Serialize};

use crate::statements::vacuum;
use crate::tuning::{Bytes, Order, refresh_cost};
use crate::{RowSink, Rows, Session, Warehouse, materialized};

const TABLES_AT_ONCE: usize = 32;

/// In the order in which they are done: a refresh or new keys may call for a vacuum, which leaves a publication stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    /// Of an automatic view.
    Drop,
    Refresh,
    Tune,
    /// Of an automatic view.
    Create,
    Vacuum,
    Publish,
}

/// How a chore went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub table: String,
    pub chore: Chore,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// Others kept changing the table, or renamed or dropped it.
    Postponed,
    Failed(Error),
}

/// A chore that a table may need.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Errand {
    table: TableId,
    name: String,
    chore: Chore,
    /// The statement that tuning has chosen and its cost, or why it could choose none.
    order: Option<Result<(String, f64)>>,
}

impl Warehouse {
    /// Does every chore that is due in this process, and then collects garbage. A chore's failure stops nothing.
    pub async fn maintain(&self, progress: &Progress, mut report: impl FnMut(Report)) -> Result<Collected> {
        for errand in self.survey(&self.catalog.snapshot().await?, 0).await? {
            let done = match self.due(&errand).await {
                Ok(Some(sql)) => self
                    .execute(&mut Session::default().with_exact_names(), &sql, &mut Unread, progress)
                    .await
                    .map(drop),
                Ok(None) => continue,
                Err(error) => Err(error),
            };
            report(errand.report(done));
        }
        self.machine.results.forget_old();
        self.flush_journal(std::time::Duration::ZERO).await;
        let tended = self.tend_journal().await;
        let collected = self.catalog.collect_garbage().await?;
        tended.map(|()| collected)
    }

    /// What may be due, among the tables that have changed after commit `since`. Only a look at all of them tunes any.
    pub(crate) async fn survey(&self, snapshot: &Snapshot, since: u64) -> Result<Vec<Errand>> {
        let transaction = Transaction::begin(snapshot.clone(), String::new());
        let mut tables = Vec::new();
        if since < snapshot.oldest_kept() {
            tables = transaction.all_tables().await?;
        } else {
            let changed: HashSet<_> =
                snapshot.events_after(since).await?.into_iter().flat_map(|it| it.objects).collect();
            if !changed.is_empty() {
                tables.extend(transaction.all_tables().await?.into_iter().filter(|table| changed.contains(&table.id)));
            }
        }
        let mut looks = Vec::new();
        for table in &tables {
            looks.push(self.errands(transaction.clone(), table));
        }
        let routine = stream::iter(looks).buffered(TABLES_AT_ONCE).concat().await;
        let is_idle = tables.is_empty() && since > 0;
        let first = if is_idle { Vec::new() } else { self.first_errands(&transaction, since == 0).await? };
        // What those leave to do cannot be told yet.
        let follow =
            |it: &Errand| [Chore::Vacuum, Chore::Publish].map(|chore| Errand { chore, order: None, ..it.clone() });
        let following = first.iter().filter(|it| matches!(it.chore, Chore::Refresh | Chore::Tune)).flat_map(follow);
        let later: Vec<_> = following.chain(routine).unique_by(|it| (it.table, it.chore)).collect();
        Ok([first, later].concat())
    }

    async fn first_errands(&self, transaction: &Transaction, tunes: bool) -> Result<Vec<Errand>> {
        let orders = if tunes { self.tuning_orders(transaction).boxed().await } else { Ok(Default::default()) };
        let failure = |error: Error| Errand {
            order: Some(Err(error)),
            ..Errand::new(TableId::nil(), "the warehouse".into(), Chore::Tune)
        };
        let failure = Vec::from_iter(orders.as_ref().err().cloned().map(failure));
        let (keys, new_views, unused_views) = orders.unwrap_or_default();
        let errands = |chore, orders: Vec<Order>| {
            let errand =
                |Order { table, name, sql, cost }| Errand { table, name, chore, order: Some(Ok((sql, cost.0))) };
            orders.into_iter().map(errand).collect::<Vec<_>>()
        };
        let views = transaction.materialized_views().await?.into_iter();
        let views =
            views.filter(|view| view.materialized.as_ref().is_some_and(|it| it.auto_refresh) || view.is_automatic());
        let refreshes =
            views.map(|view| Errand::new(view.id, Object::View(view).full_name(), Chore::Refresh)).collect();
        Ok([
            errands(Chore::Drop, unused_views),
            refreshes,
            failure,
            errands(Chore::Tune, keys),
            errands(Chore::Create, new_views),
        ]
        .concat())
    }

    /// The statement for an errand, if it is due by now.
    pub(crate) async fn due(&self, errand: &Errand) -> Result<Option<String>> {
        loop {
            let snapshot = self.catalog.snapshot().await?;
            let due = self.due_at(Transaction::begin(snapshot.clone(), String::new()), errand).await;
            if due.is_ok() || !snapshot.is_collected().await {
                return due;
            }
        }
    }

    async fn due_at(&self, mut transaction: Transaction, errand: &Errand) -> Result<Option<String>> {
        errand.order.clone().transpose()?;
        let Some(object) = transaction.object_by_id(errand.table).await? else { return Ok(None) };
        let (sql, cost) = match (&errand.order, errand.chore, &object, object.storage()) {
            (Some(Ok((sql, cost))), ..) => (sql.clone(), Some(Bytes(*cost))),
            (_, Chore::Refresh, Object::View(view), _) if materialized::is_due(&transaction, view).await? => {
                let cost = if view.is_automatic() { Some(refresh_cost(view, &transaction).await?) } else { None };
                (materialized::refresh_statement(view), cost)
            }
            (_, chore, _, Some(table)) if self.needs(&mut transaction, &table, chore).await? => {
                let verb = if chore == Chore::Vacuum { "VACUUM" } else { "PUBLISH TABLE" };
                (format!("{verb} {}.{}", in_quotes(&table.schema), in_quotes(&table.name)), None)
            }
            _ => return Ok(None),
        };
        let Some(cost) = cost else { return Ok(Some(sql)) };
        Ok(self.charge_tuning(&sql, cost, &transaction).await?.then_some(sql))
    }

    /// One that cannot be told is included, so that its error is reported in its turn.
    async fn errands(&self, mut transaction: Transaction, table: &Table) -> Vec<Errand> {
        let vacuum = self.needs(&mut transaction, table, Chore::Vacuum).await.unwrap_or(true);
        let publish = match vacuum {
            true => transaction.publication(table.id).await.map(|it| it.is_some()),
            false => self.needs(&mut transaction, table, Chore::Publish).await,
        };
        let chores = [vacuum.then_some(Chore::Vacuum), publish.unwrap_or(true).then_some(Chore::Publish)];
        chores.into_iter().flatten().map(|chore| Errand::new(table.id, table.full_name(), chore)).collect()
    }

    async fn needs(&self, transaction: &mut Transaction, table: &Table, chore: Chore) -> Result<bool> {
        Ok(match chore {
            Chore::Vacuum => {
                vacuum::is_due(table, &transaction.files_to_rewrite(table.id).await?, self.options.bucketing)?
            }
            Chore::Publish => match transaction.publication(table.id).await? {
                Some(publication) => {
                    is_stale(self.store(), &publication, table, &transaction.file_set(table.id).await?).await?
                }
                None => false,
            },
            Chore::Drop | Chore::Refresh | Chore::Tune | Chore::Create => false,
        })
    }
}

impl Errand {
    fn new(table: TableId, name: String, chore: Chore) -> Self {
        Self { table, name, chore, order: None }
    }

    pub fn is_for_table_of(&self, other: &Self) -> bool {
        self.table == other.table
    }

    pub fn report(self, done: Result<()>) -> Report {
        const RACES: [SqlState; 4] = [
            SqlState::SERIALIZATION_FAILURE,
            SqlState::DEADLOCK_DETECTED,
            SqlState::UNDEFINED_TABLE,
            SqlState::INVALID_SCHEMA_NAME,
        ];
        let outcome = match done {
            Ok(()) => Outcome::Done,
            Err(error) if RACES.contains(&error.state) => Outcome::Postponed,
            Err(error) => Outcome::Failed(error),
        };
        Report { table: self.name, chore: self.chore, outcome }
    }
}

impl Report {
    /// If the chore failed, its error with the table's name.
    pub fn error(&self) -> Option<Error> {
        let Outcome::Failed(Error { state, message }) = &self.outcome else { return None };
        Some(Error::new(*state, format!("{} was not {}: {message}", self.table, self.chore.done())))
    }
}

impl Chore {
    /// As in "the table was ...".
    pub fn done(self) -> &'static str {
        match self {
            Self::Drop => "dropped",
            Self::Refresh => "refreshed",
            Self::Tune => "tuned",
            Self::Create => "created",
            Self::Vacuum => "vacuumed",
            Self::Publish => "published",
        }
    }
}

/// For the rows of a chore.
pub(crate) struct Unread;

#[async_trait]
impl RowSink for Unread {
    async fn rows(&mut self, _: Rows) -> Result<()> {
        Ok(())
    }
}

//! What is kept of the journal for long: each day's spending, and its events for auditors.
//!
//! A day's objects are created once, before any of its entries are deleted. Readers use them in place of the entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, DurationRound, NaiveDate, NaiveTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use mayfly_catalog::{HISTORY_LIFE, Result, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::objects::{Day, packed, unpacked};
use super::{Deed, Entry};
use crate::Warehouse;
use crate::bill::Usage;

pub(super) const FOLDER: &str = "history/days/";
const USAGE: &str = "usage";
const AUDIT: &str = "audit";
const DAYS_LIFE: TimeDelta = TimeDelta::days(400);
/// By then every process has stored its entries of the day.
const CLOSING_DELAY: TimeDelta = TimeDelta::hours(6);
const READS_AT_ONCE: usize = 16;

/// What one user has spent in one workgroup and query group, in a stretch of time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spending {
    pub start: DateTime<Utc>,
    pub end: DateTime<Utc>,
    pub user_id: u32,
    pub user: String,
    pub workgroup: String,
    pub query_group: String,
    pub statements: u64,
    pub usage: Usage,
    pub cost_usd: f64,
}

impl Warehouse {
    /// Of the users who are `wanted`: by the minute until a day is closed, then by the hour, and after a week by the day.
    pub(crate) async fn spending(&self, wanted: impl Fn(u32) -> bool) -> Result<Vec<Spending>> {
        let (store, open, mut rows) = (self.store(), self.journal_days().await?, Vec::new());
        let closed = closed_days(store, USAGE).await?;
        let mut reads = stream::iter(closed.clone()).map(|date| get(store, date, USAGE)).buffered(READS_AT_ONCE);
        while let Some(day) = reads.try_next().await? {
            let day: Vec<Spending> = day.into_iter().filter(|row: &Spending| wanted(row.user_id)).collect();
            let is_old = day.first().is_some_and(|row| row.start + HISTORY_LIFE < self.now());
            rows.extend(if is_old { summed(day, TimeDelta::days(1)) } else { day });
        }
        for day in open.iter().filter(|day| !closed.contains(&day.date)) {
            let own = day.read(store, usize::MAX, |it| Spending::of(it).filter(|row| wanted(row.user_id))).await?;
            rows.extend(summed(own, TimeDelta::minutes(1)));
        }
        Ok(rows)
    }

    /// The newest `most` events that are `wanted`, oldest first.
    pub(crate) async fn audited(&self, most: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Arc<Entry>>> {
        let (store, mut found) = (self.store(), Vec::new());
        let mut days: BTreeMap<_, _> = self.journal_days().await?.into_iter().map(|it| (it.date, Some(it))).collect();
        days.extend(closed_days(store, AUDIT).await?.into_iter().map(|date| (date, None)));
        for (date, open) in days.into_iter().rev() {
            let events = match open {
                _ if found.len() >= most => break,
                Some(day) => day.read(store, usize::MAX, for_audit).await?,
                None => get(store, date, AUDIT).await?,
            };
            found.extend(events.into_iter().filter(|entry| wanted(entry)).take(most - found.len()));
        }
        found.reverse();
        Ok(found)
    }

    /// Packs the journal, closes the days that are over, and deletes what is old.
    pub(crate) async fn tend_journal(&self) -> Result<()> {
        let (store, now) = (self.store(), self.now());
        let end = |date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc() + TimeDelta::days(1);
        let (over, open): (Vec<_>, Vec<_>) =
            self.journal_days().await?.into_iter().partition(|day| end(day.date) + CLOSING_DELAY < now);
        let closed = if over.is_empty() { Vec::new() } else { closed_days(store, USAGE).await? };
        for day in over {
            if !closed.contains(&day.date) {
                close(store, &day).await?;
            }
            if end(day.date) + HISTORY_LIFE < now { day.delete(store).await? } else { day.pack(store).await? }
        }
        for day in open {
            day.pack(store).await?;
        }
        let old = closed.into_iter().filter(|date| end(*date) + DAYS_LIFE < now);
        store.delete_keys(&old.flat_map(|date| [key(date, AUDIT), key(date, USAGE)]).collect::<Vec<_>>()).await
    }
}

impl Spending {
    fn of(entry: &Arc<Entry>) -> Option<Self> {
        let Entry { time, payer, bill, deed, .. } = &**entry;
        (!matches!(deed, Deed::Connection(_))).then(|| Self {
            start: *time,
            end: *time,
            user_id: payer.user_id,
            user: payer.user.clone(),
            workgroup: payer.workgroup.clone(),
            query_group: payer.query_group.clone(),
            statements: entry.query().is_some().into(),
            usage: bill.usage,
            cost_usd: bill.cost_usd,
        })
    }
}

/// The spending comes last, since it stands for both.
async fn close(store: &Store, day: &Day) -> Result<()> {
    let events = day.read(store, usize::MAX, for_audit).await?;
    store.create(&key(day.date, AUDIT), packed(&events)?).await?;
    let rows = summed(day.read(store, usize::MAX, Spending::of).await?, TimeDelta::hours(1));
    store.create(&key(day.date, USAGE), packed(&rows)?).await.map(drop)
}

fn for_audit(entry: &Arc<Entry>) -> Option<Arc<Entry>> {
    entry.audited_as().map(|_| entry.clone())
}

fn summed(rows: Vec<Spending>, stretch: TimeDelta) -> Vec<Spending> {
    let mut sums: BTreeMap<_, Spending> = BTreeMap::new();
    for row in rows {
        let start = row.start.duration_trunc(stretch).unwrap_or(row.start);
        sums.entry((start, row.user_id, row.workgroup.clone(), row.query_group.clone()))
            .and_modify(|sum| {
                (sum.statements, sum.cost_usd) = (sum.statements + row.statements, sum.cost_usd + row.cost_usd);
                sum.usage += row.usage;
            })
            .or_insert_with(|| Spending { start, end: start + stretch, ..row.clone() });
    }
    sums.into_values().collect()
}

async fn closed_days(store: &Store, kind: &str) -> Result<Vec<NaiveDate>> {
    let date = |key: &str| key.strip_prefix(FOLDER)?.strip_suffix(kind)?.strip_suffix('.')?.parse().ok();
    Ok(store.list(FOLDER).await?.iter().filter_map(|object| date(object.location.as_ref())).collect())
}

async fn get<T: DeserializeOwned>(store: &Store, date: NaiveDate, kind: &str) -> Result<Vec<T>> {
    let key = key(date, kind);
    store.get(&key).await?.map_or(Ok(Vec::new()), |bytes| unpacked(&bytes, &store.locate(&key)))
}

fn key(date: NaiveDate, kind: &str) -> String {
    format!("{FOLDER}{date}.{kind}")
}

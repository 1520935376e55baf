//! A table's sort key: the column whose order would prune the most bytes, less those that its present order prunes.

use std::collections::BTreeMap;

use itertools::Itertools;
use mayfly_catalog::{Result, Store};
use mayfly_planner::Read;
use mayfly_storage::disorder;

use super::workload::Workload;
use super::{Advice, Bytes, LEAST_STATEMENTS, Proposal, Subject};

/// The share of its time that a scan and its join gain when the join's keys come in order.
const ORDERED_JOIN_GAIN: f64 = 0.5;

pub(super) async fn advise(workload: &Workload, subject: &Subject, store: &Store) -> Result<Option<Advice>> {
    let reads = workload.statements.iter().flat_map(|(it, runs)| it.usage.reads.iter().map(move |read| (read, *runs)));
    // Each with the bytes that it will ask for within the horizon. The table may have shrunk since.
    let size = subject.bytes();
    let weighed = |(read, runs): (&'_ Read, f64)| runs * (read.bytes as f64).min(size);
    let reads = reads.filter(|(read, _)| read.table == subject.table.id).map(|it| (it.0, weighed(it))).collect_vec();
    let filtered = reads.iter().flat_map(|(read, _)| &read.filters).map(|(id, _)| *id).counts();
    let joined = reads.iter().flat_map(|(read, bytes)| read.join_keys.iter().unique().map(move |id| (*id, *bytes)));
    let joined = joined.into_group_map().into_iter().filter(|(_, reads)| reads.len() >= LEAST_STATEMENTS);
    let joined = best(subject, joined.map(|(id, bytes)| (id, bytes.iter().sum())));

    let mut disorders = BTreeMap::new();
    for id in filtered.keys().copied().chain(joined.map(|(id, _)| id)) {
        disorders.insert(id, disorder(store, &subject.files, id).await?);
    }
    // A range begins and ends within row groups, which are read whole.
    let edges = 1.0 / subject.files.iter().map(|file| file.row_groups.len()).sum::<usize>().max(1) as f64;
    let bytes_read = |disorder: &dyn Fn(u32) -> f64| -> f64 {
        let share = |read: &Read| {
            read.filters.iter().map(|(id, kept)| f64::from(*kept) + edges + disorder(*id)).fold(1.0, f64::min)
        };
        reads.iter().map(|(read, bytes)| bytes * share(read)).sum()
    };
    let now = bytes_read(&|id| disorders[&id]);
    let saving = |key: u32| now - bytes_read(&|id| if id == key { 0.0 } else { 1.0 });

    let (definition, cost) = (&subject.table.definition, subject.rewriting().0);
    let candidates = filtered.iter().filter(|(_, count)| **count >= LEAST_STATEMENTS).map(|(id, _)| (*id, saving(*id)));
    // Where no filter pays for a key, joins may. They never take the place of one that does.
    let for_joins = joined.filter(|_| definition.sort_key.columns().is_empty());
    let for_joins = for_joins.map(|(id, bytes)| (id, saving(id) + ORDERED_JOIN_GAIN * disorders[&id] * bytes));
    let pays = |(id, saving): &(u32, f64)| *saving > cost && definition.sort_key.columns().first() != Some(id);
    Ok(best(subject, candidates).filter(pays).or(for_joins.filter(pays)).map(|(first, saving)| {
        // Rows that tie are put in the order in which they are joined.
        let columns = [first].into_iter().chain(joined.map(|(id, _)| id)).dedup().filter_map(|id| subject.key_name(id));
        subject.advice(Proposal::SortKey(columns.collect()), Bytes(saving), definition.has_auto_sort_key())
    }))
}

/// The column with the greatest figure, or of those the first.
fn best(subject: &Subject, columns: impl Iterator<Item = (u32, f64)>) -> Option<(u32, f64)> {
    columns.filter(|(id, _)| subject.key_name(*id).is_some()).max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
}

//! What a plan asks of its tables, from which their keys are chosen. It has no constant of the query's.

use std::collections::HashMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use itertools::Itertools;
use mayfly_catalog::TableId;
use mayfly_dialect::trimmed_operand;
use mayfly_storage::{Condition, ROW_GROUP_ROWS, StoredTable, live_rows, stored_bytes};
use serde::{Deserialize, Serialize};

use crate::estimate::Estimate;
use crate::selectivity::{filter, share};
use crate::shared::columns_of;
use crate::tables::Tables;

/// A key with fewer values than this, or with more NULLs, would leave most of the rows in a few buckets.
const LEAST_KEY_VALUES: f64 = 256.0;
const MOST_KEY_NULLS: f64 = 0.1;
const MOST_KEPT: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub reads: Vec<Read>,
    pub joins: Vec<Joining>,
}

/// A scan of a table that has more than one row group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub table: TableId,
    /// The stored size of the columns that it reads, in all files.
    pub bytes: u64,
    /// The columns whose zone maps could rule out rows, each with the share of the rows that its conditions keep.
    pub filters: Vec<(u32, f32)>,
    pub join_keys: Vec<u32>,
}

/// A join on two tables' columns, either of which would do as a DISTKEY.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joining {
    pub keys: [(TableId, u32); 2],
    /// The size of each side in memory, after its filters.
    pub bytes: [u64; 2],
}

struct Scan {
    read: Read,
    is_large: bool,
    /// By their names, the columns' ids, and whether they would do as a DISTKEY.
    columns: HashMap<String, (u32, bool)>,
    bytes_left: u64,
}

impl Usage {
    pub(crate) fn of<'p>(plans: impl Iterator<Item = &'p LogicalPlan>, tables: &Tables) -> Result<Self> {
        let (mut scans, mut places, mut pairs) = (Vec::new(), HashMap::new(), Vec::new());
        for plan in plans {
            plan.apply_with_subqueries(|node| {
                match node {
                    LogicalPlan::TableScan(scan)
                        if let Some(own) = tables.get(scan).and_then(|it| Scan::of(scan, it)) =>
                    {
                        places.insert(scan.table_name.clone(), scans.len());
                        scans.push(own);
                    }
                    LogicalPlan::Join(join) => {
                        pairs.extend(join.on.iter().filter_map(|(a, b)| column(a).cloned().zip(column(b).cloned())))
                    }
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let mut joins = Vec::new();
        for (left, right) in pairs {
            let ends = [left, right].map(|column| {
                let scan = &mut scans[*places.get(column.relation.as_ref()?)?];
                let (id, spreads) = *scan.columns.get(&column.name)?;
                scan.read.join_keys.push(id);
                spreads.then_some(((scan.read.table, id), scan.bytes_left))
            });
            if let [Some(left), Some(right)] = ends {
                joins.push(Joining { keys: [left.0, right.0], bytes: [left.1, right.1] });
            }
        }
        joins.truncate(MOST_KEPT);
        Ok(Self {
            reads: scans.into_iter().filter(|it| it.is_large).map(|it| it.read).take(MOST_KEPT).collect(),
            joins,
        })
    }
}

impl Scan {
    fn of(scan: &TableScan, whole: &Estimate) -> Option<Self> {
        let stored = StoredTable::of(scan).filter(|it| !it.table().is_temporary())?;
        let all = &stored.table().definition.columns;
        let (read, schema) =
            (columns_of(scan).into_iter().map(|at| all[at].clone()).collect_vec(), &scan.projected_schema);
        let prunes = |term: &&Expr| !Condition::of(std::slice::from_ref(term), all).says_nothing();
        let by_column = scan.filters.iter().filter(prunes).filter_map(|term| {
            let name = &term.column_refs().into_iter().exactly_one().ok()?.name;
            Some((read.iter().find(|column| column.name == *name)?.id, term))
        });
        let filters = by_column.into_group_map().into_iter().map(|(id, terms)| (id, kept(whole, &terms, schema)));
        let spreads = whole.columns.iter().map(|it| it.distinct >= LEAST_KEY_VALUES && it.nulls <= MOST_KEY_NULLS);
        let mut left = whole.clone();
        scan.filters.iter().for_each(|term| filter(&mut left, term, schema));
        Some(Self {
            read: Read {
                table: stored.table().id,
                bytes: stored.files().iter().map(|file| stored_bytes(file, &read)).sum(),
                filters: filters.sorted_by_key(|(id, _)| *id).collect(),
                join_keys: Vec::new(),
            },
            is_large: live_rows(stored.files()) > ROW_GROUP_ROWS as u64,
            columns: read.iter().zip(spreads).map(|(it, spreads)| (it.name.clone(), (it.id, spreads))).collect(),
            bytes_left: left.bytes() as u64,
        })
    }
}

fn kept(whole: &Estimate, terms: &[&Expr], schema: &DFSchema) -> f32 {
    let mut known = whole.clone();
    terms.iter().map(|term| share(&mut known, term, schema)).product::<f64>() as f32
}

fn column(key: &Expr) -> Option<&Column> {
    match key {
        Expr::Cast(cast) => column(&cast.expr),
        _ => trimmed_operand(key).unwrap_or(key).try_as_col(),
    }
}

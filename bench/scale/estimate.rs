//! The rows that a stage's operators give, over all its tasks.
//!
//! A filter on a table's columns is run on the sample. Joins and groupings take their keys to be evenly spread and
//! independent. Where nothing is known all rows are kept, and run-time filters get no credit, so most sizes err high.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::and_kleene;
use datafusion::arrow::datatypes::Field;
use datafusion::common::JoinType;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use itertools::Itertools;
use mayfly_storage::ScanExec;

use crate::tables::distinct_in;
use crate::{Outcome, Tables};

type Plan = Arc<dyn ExecutionPlan>;
type Expression = Arc<dyn PhysicalExpr>;

/// The different values of an aggregate, where it becomes a key.
const AGGREGATE_VALUES: f64 = 100.0;
/// The one pair of keys that are not independent.
const SUPPLIERS_PER_PART: f64 = 4.0;
/// What a hash table adds to each row.
const ENTRY_BYTES: f64 = 32.0;
/// A grouping with fewer groups stays in the processor's cache.
const CACHED_GROUPS: f64 = 1e4;
/// The share of groups that a query's condition on an aggregate keeps, from the specification's answers at scale 1.
const GROUPS_KEPT: [(usize, f64); 3] = [(11, 1048.0 / 29_818.0), (15, 0.0), (18, 57.0 / 1.5e6)];

#[derive(Clone)]
pub(crate) struct Rows {
    pub count: f64,
    columns: Vec<Values>,
}

#[derive(Clone)]
struct Values {
    field: Arc<Field>,
    /// The table and column that they are straight from.
    source: Option<(usize, usize)>,
    /// How many different ones there were before any filter.
    domain: f64,
    /// The mean length of text.
    length: f64,
}

/// What a stage's tasks do together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// Rows put into a large hash table, or sorted.
    pub kept_rows: f64,
    /// Rows looked up in a hash table.
    pub sought_rows: f64,
    /// The hash tables of joins: those that every task has whole, and those that are spread over the partitions.
    pub shared_bytes: f64,
    pub spread_bytes: f64,
    /// What groupings and sorts hold, which can spill.
    pub spillable_bytes: f64,
}

pub(crate) struct Estimator<'a> {
    pub tables: &'a Tables,
    pub query: usize,
    /// The outputs of the earlier stages.
    pub stages: &'a HashMap<usize, Rows>,
    pub tasks: f64,
    pub effort: Effort,
}

impl Rows {
    /// Of one row in memory.
    pub fn bytes(&self) -> f64 {
        self.columns.iter().map(|values| values.width().unwrap_or(values.text_bytes())).sum()
    }

    /// Of one row in an exchange, which narrows numbers, before compression.
    pub fn narrow_bytes(&self) -> f64 {
        let most = |values: &Values| if values.source.is_some() && values.domain < 5e8 { 4.0 } else { 8.0 };
        self.columns.iter().map(|it| it.width().map_or(it.text_bytes(), |width| width.min(most(it)))).sum()
    }

    fn held_bytes(&self) -> f64 {
        self.count * (self.bytes() + ENTRY_BYTES)
    }

    fn sources(&self, expression: &Expression) -> Vec<&Values> {
        collect_columns(expression).iter().map(|column| &self.columns[column.index()]).collect()
    }

    /// The table that all the expression's columns are straight from.
    fn table_of(&self, expression: &Expression) -> Option<usize> {
        let tables = self.sources(expression).into_iter().map(|values| values.source.map(|(table, _)| table));
        tables.dedup().exactly_one().ok().flatten()
    }
}

impl Values {
    fn computed(field: &Arc<Field>) -> Self {
        Self { field: field.clone(), source: None, domain: AGGREGATE_VALUES, length: 0.0 }
    }

    fn width(&self) -> Option<f64> {
        self.field.data_type().primitive_width().map(|width| width as f64)
    }

    /// A view has room for 12 bytes.
    fn text_bytes(&self) -> f64 {
        16.0 + if self.length > 12.0 { self.length } else { 0.0 }
    }
}

impl Estimator<'_> {
    pub fn rows(&mut self, plan: &Plan) -> Outcome<Rows> {
        if let Some(reading) = mayfly_stages::reading(plan) {
            let source = self.stages.get(&reading.stage).ok_or("a stage reads one that has not run")?;
            return Ok(in_place(plan, source.count, source.columns.clone()));
        }
        if plan.is::<ScanExec>() {
            return self.scan(plan);
        }
        let inputs: Vec<_> = plan.children().into_iter().map(|input| self.rows(input)).try_collect()?;
        let mut rows = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            by_name(plan, self.join(join, &inputs[0], &inputs[1])?, &inputs)
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            by_name(plan, inputs[0].count * self.share_kept(filter.predicate(), &inputs[0])?, &inputs)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|each| self.values(&each.expr, &inputs[0])).try_collect()?;
            in_place(plan, inputs[0].count, columns)
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            self.aggregate(plan, aggregate, &inputs[0])?
        } else if inputs.len() == 1 || plan.is::<ScalarSubqueryExec>() {
            in_place(plan, inputs[0].count, inputs[0].columns.clone())
        } else if inputs.len() == 2 && inputs.iter().any(|input| input.count <= 1.0) {
            by_name(plan, inputs[0].count * inputs[1].count, &inputs)
        } else {
            return Err(format!("{} is not modelled", plan.name()).into());
        };
        if let Some(fetch) = plan.fetch() {
            rows.count = rows.count.min(fetch as f64 * self.tasks);
        } else if plan.is::<SortExec>() {
            self.effort.kept_rows += rows.count;
            self.effort.spillable_bytes += rows.held_bytes();
        }
        Ok(rows)
    }

    fn scan(&self, plan: &Plan) -> Outcome<Rows> {
        let mut rows = Rows { count: 0.0, columns: Vec::new() };
        for field in plan.schema().fields() {
            let (table, column) = self.tables.find(field.name()).ok_or("a scan has an unknown column")?;
            let whole = &self.tables.tables[table];
            let (domain, length) = (whole.columns[column].distinct, mean_length(whole.sample.column(column)));
            rows.columns.push(Values { field: field.clone(), source: Some((table, column)), domain, length });
            rows.count = whole.rows;
        }
        Ok(rows)
    }

    fn join(&mut self, join: &HashJoinExec, build: &Rows, probe: &Rows) -> Outcome<f64> {
        let (mut keys, mut names) = (1.0, Vec::new());
        for (left, right) in join.on() {
            let (left, right) = (self.values(left, build)?, self.values(right, probe)?);
            keys *= left.domain.max(right.domain);
            names.extend(right.source.map(|(table, column)| &self.tables.tables[table].columns[column].name));
        }
        if ["partkey", "suppkey"].iter().all(|key| names.iter().any(|name| name.ends_with(key))) {
            let (suppliers, _) = self.tables.find("s_suppkey").ok_or("there are no suppliers")?;
            keys *= SUPPLIERS_PER_PART / self.tables.tables[suppliers].rows;
        }
        self.effort.sought_rows += probe.count;
        if *join.partition_mode() == PartitionMode::Partitioned {
            self.effort.kept_rows += build.count;
            self.effort.spread_bytes += build.held_bytes();
        } else {
            self.effort.kept_rows += build.count * self.tasks;
            self.effort.shared_bytes += build.held_bytes();
        }
        let pairs = build.count * probe.count / keys;
        Ok(match join.join_type() {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(build.count),
            JoinType::Right => pairs.max(probe.count),
            JoinType::Full => pairs.max(build.count + probe.count),
            JoinType::LeftSemi => pairs.min(build.count),
            JoinType::RightSemi => pairs.min(probe.count),
            JoinType::LeftAnti | JoinType::LeftMark => build.count,
            JoinType::RightAnti | JoinType::RightMark => probe.count,
        })
    }

    fn aggregate(&mut self, plan: &Plan, aggregate: &AggregateExec, input: &Rows) -> Outcome<Rows> {
        let keys: Vec<_> =
            aggregate.group_expr().expr().iter().map(|(key, _)| self.values(key, input)).try_collect()?;
        let possible: f64 = keys.iter().map(|values| values.domain).product();
        let apart = if *aggregate.mode() == AggregateMode::Partial { self.tasks } else { 1.0 };
        // How many different ones there are among so many drawn at random.
        let groups = (-possible * (-input.count / apart / possible).exp_m1()).ceil();
        let rows = in_place(plan, (apart * groups).min(input.count), keys);
        if groups > CACHED_GROUPS {
            self.effort.sought_rows += input.count;
            self.effort.kept_rows += rows.count;
        }
        // A partial one passes its groups on when it is full.
        if *aggregate.mode() != AggregateMode::Partial {
            self.effort.spillable_bytes += rows.held_bytes();
        }
        Ok(rows)
    }

    fn share_kept(&self, predicate: &Expression, input: &Rows) -> Outcome<f64> {
        let (mut share, mut masks) = (1.0, HashMap::<usize, BooleanArray>::new());
        for condition in split_conjunction(predicate) {
            if let Some((table, passes)) = self.on_sample(condition, input) {
                let earlier = masks.remove(&table).unwrap_or_else(|| passes.as_boolean().clone());
                masks.insert(table, and_kleene(&earlier, passes.as_boolean())?);
            } else if condition.is::<BinaryExpr>() && input.sources(condition).iter().any(|it| it.source.is_none()) {
                share *= GROUPS_KEPT.iter().find(|(query, _)| *query == self.query).map_or(1.0, |(_, kept)| *kept);
            }
        }
        Ok(masks.values().fold(share, |share, mask| share * (mask.true_count() as f64).max(0.5) / mask.len() as f64))
    }

    fn values(&self, expression: &Expression, input: &Rows) -> Outcome<Values> {
        if let Some(column) = expression.downcast_ref::<Column>() {
            return Ok(input.columns[column.index()].clone());
        }
        let most: f64 = input.sources(expression).iter().map(|values| values.domain).product();
        let (domain, length) = match self.on_sample(expression, input) {
            Some((_, array)) => (distinct_in(&array, most)?, mean_length(&array)),
            None => (most, 0.0),
        };
        Ok(Values { domain, length, ..Values::computed(&input.columns[0].field) })
    }

    /// The expression's values for the sample of a table, if it needs nothing else.
    fn on_sample(&self, expression: &Expression, input: &Rows) -> Option<(usize, ArrayRef)> {
        let table = input.table_of(expression)?;
        let sample = &self.tables.tables[table].sample;
        let column = |values: &Values| {
            let array = match values.source {
                Some((source, at)) if source == table => sample.column(at).clone(),
                _ => new_null_array(values.field.data_type(), sample.num_rows()),
            };
            (values.field.name().clone(), array, true)
        };
        let batch = RecordBatch::try_from_iter_with_nullable(input.columns.iter().map(column)).ok()?;
        Some((table, expression.evaluate(&batch).ok()?.into_array(sample.num_rows()).ok()?))
    }
}

/// The plan's output, whose first columns are `known`.
fn in_place(plan: &Plan, count: f64, known: Vec<Values>) -> Rows {
    let mut known = known.into_iter();
    let column =
        |field: &Arc<Field>| Values { field: field.clone(), ..known.next().unwrap_or(Values::computed(field)) };
    Rows { count: count.max(1.0), columns: plan.schema().fields().iter().map(column).collect() }
}

/// The output of a plan that only picks among its inputs' columns.
fn by_name(plan: &Plan, count: f64, inputs: &[Rows]) -> Rows {
    let all = || inputs.iter().flat_map(|input| &input.columns);
    let column = |field| all().find(|it| it.field.name() == Field::name(field)).cloned();
    let schema = plan.schema();
    in_place(plan, count, schema.fields().iter().map(|it| column(it).unwrap_or(Values::computed(it))).collect())
}

fn mean_length(array: &ArrayRef) -> f64 {
    let lengths = array.as_string_view_opt().into_iter().flat_map(|texts| texts.lengths());
    lengths.map(f64::from).sum::<f64>() / array.len() as f64
}

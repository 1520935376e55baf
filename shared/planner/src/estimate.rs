//! What a plan is expected to give, from what its inputs are.

use datafusion::common::{DFSchema, ScalarValue, Statistics};
use datafusion::logical_expr::{Aggregate, Expr, FetchType, LogicalPlan};

use crate::selectivity::filter;

/// For rows of which nothing is known, such as a recursive query's.
const UNKNOWN_ROWS: f64 = 1000.0;
const UNKNOWN_TEXT_BYTES: f64 = 32.0;
const ROWS_PER_ARRAY: f64 = 10.0;
/// Work is counted in rows that a scan passes on.
pub const WORK_PER_GROUPED_ROW: f64 = 1.0;
pub const WORK_PER_GROUP: f64 = 8.0;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub rows: f64,
    /// The rows there would be without filters. Several columns together have no more different values.
    pub unfiltered: f64,
    /// The work that a sieve on its output would save, in the share of the rows that it leaves out.
    pub work: f64,
    pub columns: Vec<Values>,
}

#[derive(Clone, Copy, Debug)]
pub struct Values {
    pub distinct: f64,
    /// Of the numbers by which integers, decimals, dates and timestamps are held.
    pub range: Option<(f64, f64)>,
    /// The share that is NULL.
    pub nulls: f64,
    /// Of one value in memory.
    pub bytes: f64,
}

impl Estimate {
    pub fn of_table(statistics: &Statistics, schema: &DFSchema) -> Estimate {
        let rows = statistics.num_rows.get_value().map_or(UNKNOWN_ROWS, |rows| (*rows as f64).max(1.0));
        let mut table = Estimate::unknown(rows, schema);
        for (values, known) in table.columns.iter_mut().zip(&statistics.column_statistics) {
            let [min, max] = [&known.min_value, &known.max_value].map(|bound| bound.get_value().and_then(number));
            values.range = min.zip(max);
            values.nulls = known.null_count.get_value().map_or(0.0, |nulls| (*nulls as f64 / rows).min(1.0));
            values.bytes = known.byte_size.get_value().map_or(values.bytes, |bytes| *bytes as f64 / rows);
            let most = values.range.map_or(rows, |(min, max)| rows.min(max - min + 1.0));
            // A count within the sketch's error of the most that there can be is more likely that.
            let counted = known.distinct_count.get_value().map(|count| *count as f64);
            values.distinct = counted.filter(|count| *count < 0.75 * most).unwrap_or(most).max(1.0);
        }
        table
    }

    /// Of any node but a scan or a join.
    pub fn of_node(plan: &LogicalPlan, inputs: Vec<Estimate>) -> Estimate {
        let (Some(mut input), Some(below)) = (inputs.first().cloned(), plan.inputs().first().map(|it| it.schema()))
        else {
            let rows = match plan {
                LogicalPlan::Values(values) => values.values.len() as f64,
                LogicalPlan::EmptyRelation(_) => 1.0,
                _ => UNKNOWN_ROWS,
            };
            return Estimate::unknown(rows, plan.schema());
        };
        match plan {
            LogicalPlan::Projection(projection) => {
                let unknown = Estimate::unknown(input.rows, plan.schema()).columns;
                input.columns = projection
                    .expr
                    .iter()
                    .zip(unknown)
                    .map(|(expr, own)| input.values(expr, below, own.bytes))
                    .collect();
            }
            LogicalPlan::Filter(node) => filter(&mut input, &node.predicate, below),
            LogicalPlan::Aggregate(aggregate) => input = input.grouped(aggregate),
            LogicalPlan::Sort(sort) => input.keep(sort.fetch.map_or(1.0, |fetch| fetch as f64 / input.rows)),
            LogicalPlan::Limit(limit) if let Ok(FetchType::Literal(Some(fetch))) = limit.get_fetch_type() => {
                input.keep(fetch as f64 / input.rows)
            }
            LogicalPlan::Union(_) => inputs[1..].iter().for_each(|more| input.append(more)),
            LogicalPlan::Unnest(_) => input = Estimate::unknown(input.rows * ROWS_PER_ARRAY, plan.schema()),
            LogicalPlan::RecursiveQuery(_) => input = Estimate::unknown(input.rows.max(UNKNOWN_ROWS), plan.schema()),
            _ => {}
        }
        // A window adds columns.
        input.columns.truncate(plan.schema().fields().len());
        input.columns.extend(Estimate::unknown(input.rows, plan.schema()).columns.split_off(input.columns.len()));
        input
    }

    pub fn unknown(rows: f64, schema: &DFSchema) -> Estimate {
        let rows = rows.max(1.0);
        let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
        let values = |width: Option<usize>| Values {
            distinct: rows,
            range: None,
            nulls: 0.0,
            bytes: width.map_or(UNKNOWN_TEXT_BYTES, |width| width as f64),
        };
        Estimate { rows, unfiltered: rows, work: rows, columns: widths.map(values).collect() }
    }

    pub fn bytes(&self) -> f64 {
        self.rows * self.columns.iter().map(|values| values.bytes).sum::<f64>()
    }

    /// Those of an expression. A function has at most as many as the columns that it reads.
    pub fn values(&self, expr: &Expr, schema: &DFSchema, bytes: f64) -> Values {
        let of = |column| schema.maybe_index_of_column(column).map(|at| self.columns[at]);
        match expr {
            Expr::Alias(alias) => self.values(&alias.expr, schema, bytes),
            Expr::Column(column) if let Some(values) = of(column) => values,
            _ => {
                let combinations: f64 = expr.column_refs().into_iter().filter_map(of).map(|it| it.distinct).product();
                let distinct = if expr.is_volatile() { self.rows } else { combinations.min(self.rows) };
                Values { distinct, range: None, nulls: 0.0, bytes }
            }
        }
    }

    /// Keeps a share of the rows, at random.
    pub fn keep(&mut self, share: f64) {
        let (before, share) = (self.rows, share.clamp(0.0, 1.0));
        self.rows = (before * share).max(1.0);
        self.work = (self.work - before + self.rows).max(self.rows);
        for values in &mut self.columns {
            let missed = (1.0 - share).powf(before / values.distinct);
            values.distinct = (values.distinct * (1.0 - missed)).clamp(1.0, self.rows);
        }
    }

    fn append(&mut self, other: &Estimate) {
        (self.rows, self.unfiltered) = (self.rows + other.rows, self.unfiltered + other.unfiltered);
        self.work += other.work;
        for (own, other) in self.columns.iter_mut().zip(&other.columns) {
            let are_constants = own.distinct < 8.0 && other.distinct == 1.0;
            own.distinct = if are_constants { own.distinct + 1.0 } else { own.distinct.max(other.distinct) };
            own.range = own.range.zip(other.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        }
    }

    fn grouped(&self, aggregate: &Aggregate) -> Estimate {
        let mut groups = Estimate::unknown(self.rows, &aggregate.schema);
        let keys = aggregate.group_expr.iter().flat_map(|key| match key {
            Expr::GroupingSet(sets) => sets.distinct_expr(),
            _ => vec![key],
        });
        let mut combinations = 1.0;
        for (values, key) in groups.columns.iter_mut().zip(keys) {
            *values = self.values(key, aggregate.input.schema(), values.bytes);
            combinations *= values.distinct;
        }
        groups.rows = self.rows.min(combinations);
        groups.columns.iter_mut().for_each(|values| values.distinct = values.distinct.min(groups.rows));
        groups.unfiltered = groups.rows;
        groups.work = self.work + WORK_PER_GROUPED_ROW * self.rows + WORK_PER_GROUP * groups.rows;
        groups
    }
}

/// The number by which a value is held, if its type has a range.
pub fn number(value: &ScalarValue) -> Option<f64> {
    Some(match *value {
        ScalarValue::Int16(value) => value?.into(),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value?.into(),
        ScalarValue::Int64(value) | ScalarValue::TimestampMicrosecond(value, _) => value? as f64,
        ScalarValue::Decimal128(value, ..) => value? as f64,
        _ => return None,
    })
}

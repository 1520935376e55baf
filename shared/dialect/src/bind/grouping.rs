//! GROUP BY and DISTINCT.
//!
//! Expressions are first bound over the ungrouped rows. Their keys and aggregates are then replaced by the columns of
//! the aggregation, and any column of the input that is left over is an error.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState};

use super::cost::visit;
use super::labels::unbracketed;
use super::scope::{Field, Scope};
use super::select::output_at;
use super::{Binder, Rows, column, refuse};
use crate::aggregates::representative;
use crate::limits::{MAX_GROUPING_SETS, too_complex};
use crate::rules::Typed;
use crate::rules::conditional::case;
use crate::rules::shields::separate_lists;
use crate::{IntoDataFusion, IntoSql};

/// DataFusion marks a grouping set in one 64-bit word, some of which counts repeated sets.
const MAX_KEYS_IN_SETS: usize = 48;

pub(super) struct Grouping {
    keys: Vec<Typed>,
    /// Each set lists places in `keys`.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub(super) fn by(values: impl IntoIterator<Item = Typed>) -> Self {
        let keys = values.into_iter().unique_by(|value| value.expr.clone()).collect_vec();
        Self { sets: vec![(0..keys.len()).collect()], keys }
    }

    fn place(&mut self, key: Typed) -> usize {
        self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Binder<'_> {
    /// `None` if the clause is absent.
    pub(super) fn group_by(
        &mut self,
        clause: &ast::GroupByExpr,
        outputs: &[Field],
        scope: &Scope,
    ) -> Result<Option<Grouping>> {
        let (ast::GroupByExpr::All(modifiers) | ast::GroupByExpr::Expressions(_, modifiers)) = clause;
        refuse(&[(!modifiers.is_empty(), "GROUP BY ... WITH")])?;
        let ast::GroupByExpr::Expressions(items, _) = clause else {
            let plain = outputs.iter().filter(|output| forbid_aggregates(&output.value.expr, "").is_ok());
            return Ok(Some(Grouping::by(
                plain.map(|output| output.value.clone()).filter(|key| key.constant().is_none()),
            )));
        };
        let mut grouping = Grouping::by([]);
        for item in items {
            let choices =
                self.sets_of(item, &mut |binder, key| Ok(grouping.place(binder.group_key(key, outputs, scope)?)))?;
            let count = grouping.sets.len() * choices.len();
            if count > MAX_GROUPING_SETS || count > 1 && grouping.keys.len() > MAX_KEYS_IN_SETS {
                return Err(too_complex(format!(
                    "it has more than {MAX_GROUPING_SETS} grouping sets, or more than {MAX_KEYS_IN_SETS} keys in them"
                )));
            }
            let sets = grouping.sets.iter().cartesian_product(&choices);
            grouping.sets = sets.map(|(set, more)| set.iter().chain(more).copied().unique().collect()).collect();
        }
        Ok((!items.is_empty()).then_some(grouping))
    }

    /// The grouping sets that an item stands for. Past the limit, some may be left out.
    fn sets_of(
        &mut self,
        item: &ast::Expr,
        place: &mut dyn FnMut(&mut Self, &ast::Expr) -> Result<usize>,
    ) -> Result<Vec<Vec<usize>>> {
        let mut places = |keys: &[ast::Expr]| keys.iter().map(|key| place(self, key)).collect::<Result<Vec<_>>>();
        Ok(match item {
            ast::Expr::GroupingSets(members) => {
                let mut sets = Vec::new();
                for member in members {
                    match &member[..] {
                        _ if sets.len() > MAX_GROUPING_SETS => break,
                        [nested] => sets.extend(self.sets_of(nested, place)?),
                        keys => sets.push(keys.iter().map(|key| place(self, key)).try_collect()?),
                    }
                }
                sets
            }
            ast::Expr::Cube(units) => {
                let units: Vec<Vec<usize>> = units.iter().map(|unit| places(unit)).try_collect()?;
                units.into_iter().powerset().take(MAX_GROUPING_SETS + 1).map(|units| units.concat()).collect()
            }
            ast::Expr::Rollup(units) => {
                let units: Vec<Vec<usize>> = units.iter().map(|unit| places(unit)).try_collect()?;
                (0..=units.len().min(MAX_GROUPING_SETS)).rev().map(|count| units[..count].concat()).collect()
            }
            ast::Expr::Tuple(keys) => vec![places(keys)?],
            key => vec![places(std::slice::from_ref(key))?],
        })
    }

    fn group_key(&mut self, key: &ast::Expr, outputs: &[Field], scope: &Scope) -> Result<Typed> {
        let value = match output_at(unbracketed(key), outputs, "GROUP BY")? {
            Some(value) => value,
            None => self.expr(key, scope)?,
        };
        forbid_aggregates(&value.expr, "GROUP BY")?;
        Ok(value)
    }

    /// Groups the rows, and rewrites `exprs` to read the groups.
    pub(super) fn aggregate(&mut self, rows: Rows, grouping: Grouping, exprs: &mut [&mut Expr]) -> Result<Rows> {
        let Grouping { keys, sets } = grouping;
        let rows = self.hoist_subqueries(rows, exprs, &|node| matches!(node, Expr::AggregateFunction(_)))?;
        let (rows, columns) = self.extend(rows, keys.iter().map(|key| key.clone().key()).collect(), "key")?;
        let has_sets = sets.len() > 1;
        let mut groups =
            Groups { keys: HashMap::new(), calls: Vec::new(), names: HashMap::new(), has_sets, input: &rows };
        groups.keys.extend(keys.iter().zip(&columns).map(|(key, column)| (&key.expr, (key, column))));
        for expr in exprs {
            **expr = match groups.keys.get(&**expr) {
                Some((_, column)) if expr.as_literal().is_some() && has_sets => (*column).clone(),
                _ => groups.rewrite(std::mem::take(*expr), self)?,
            };
        }
        let calls = groups.calls;
        let group_exprs = if has_sets {
            let sets = sets.iter().map(|set| set.iter().map(|place| columns[*place].clone()).collect());
            vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.collect()))]
        } else {
            columns
        };
        // DataFusion wants an aggregation to have something to compute.
        let is_bare = calls.is_empty() && keys.is_empty();
        let calls = if is_bare { vec![crate::aggregates::aggregate("count", Typed::integer(1))?.expr] } else { calls };
        let rows = rows.then(|input| Aggregate::try_new(input, group_exprs, calls).map(LogicalPlan::Aggregate))?;
        if !has_sets {
            return Ok(rows);
        }
        // DataFusion may take away the column in which it marks the sets, so nothing above may list it.
        let lasting =
            rows.plan.schema().columns().into_iter().filter(|own| own.name != Aggregate::INTERNAL_GROUPING_ID);
        rows.select(lasting.map(Expr::Column).collect())
    }

    /// Keeps one of each row.
    pub(super) fn distinct(&mut self, rows: Rows) -> Result<Rows> {
        let mut fields = rows.fields.clone();
        let grouping = Grouping::by(fields.iter().map(|field| field.value.clone()));
        let rows =
            self.aggregate(rows, grouping, &mut fields.iter_mut().map(|field| &mut field.value.expr).collect_vec())?;
        self.project(rows, fields, false)
    }
}

struct Groups<'g> {
    /// For each key as it was written, its column.
    keys: HashMap<&'g Expr, (&'g Typed, &'g Expr)>,
    calls: Vec<Expr>,
    /// For each call, the name of its column.
    names: HashMap<Expr, String>,
    has_sets: bool,
    input: &'g Rows,
}

impl Groups<'_> {
    fn rewrite(&mut self, expr: Expr, binder: &mut Binder) -> Result<Expr> {
        let rewritten = expr.transform_down(|node| match self.replacement(&node, binder).df()? {
            Some(replacement) => Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump)),
            None => Ok(Transformed::no(node)),
        });
        Ok(rewritten.sql()?.data)
    }

    fn replacement(&mut self, node: &Expr, binder: &mut Binder) -> Result<Option<Expr>> {
        match (node, self.keys.get(node).copied()) {
            (Expr::Literal(..), _) => Ok(None),
            (_, Some((key, column))) if key.is_own_key() => Ok(Some(column.clone())),
            // The group's values may differ in their trailing blanks.
            (_, Some((key, column))) => {
                let shown = key.with_expr(self.column_of(representative(key).expr, binder));
                if !self.has_sets {
                    return Ok(Some(shown.expr));
                }
                Ok(Some(case(vec![(column.clone().is_not_null(), shown)], Typed::untyped_null(), "GROUP BY")?.expr))
            }
            (Expr::AggregateFunction(call), _) if call.func.name() == "grouping" => {
                let not_a_key =
                    || Error::new(SqlState::GROUPING_ERROR, "the arguments of GROUPING must be in GROUP BY");
                let columns = call
                    .params
                    .args
                    .iter()
                    .map(|arg| self.keys.get(arg).map(|key| key.1.clone()).ok_or_else(not_a_key));
                let call = AggregateFunction::new_udf(
                    call.func.clone(),
                    columns.try_collect()?,
                    false,
                    None,
                    Vec::new(),
                    None,
                );
                Ok(Some(self.column_of(Expr::AggregateFunction(call), binder)))
            }
            (Expr::AggregateFunction(_), _) => Ok(Some(self.column_of(separate_lists(node.clone(), false)?, binder))),
            (Expr::Column(_), _) => Err(self.ungrouped(node)),
            _ => Ok(None),
        }
    }

    /// Some of DataFusion's rules pass over a call that has an alias, so it gets one only if its name is taken.
    fn column_of(&mut self, call: Expr, binder: &mut Binder) -> Expr {
        if let Some(name) = self.names.get(&call) {
            return column(name);
        }
        let own = call.schema_name().to_string();
        let taken = binder.names.insert(own.clone(), 1).is_some();
        let has_own_name = !taken
            || matches!(&call, Expr::AggregateFunction(call) if call.params.distinct)
                && !self.names.values().contains(&own);
        let name = if has_own_name { own } else { binder.fresh("aggregate") };
        self.calls.push(if has_own_name { call.clone() } else { call.clone().alias(&name) });
        column(self.names.entry(call).or_insert(name))
    }

    fn ungrouped(&self, read: &Expr) -> Error {
        let field = self.input.fields.iter().find(|field| field.value.expr == *read);
        let name = field.map_or_else(|| read.to_string(), |field| field.name.clone());
        let message =
            format!("column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function");
        Error::new(SqlState::GROUPING_ERROR, message)
    }
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    let mut found = false;
    visit(expr, &mut |node| found |= matches!(node, Expr::AggregateFunction(_)));
    found
}

/// Forbids window functions too.
pub(super) fn forbid_aggregates(expr: &Expr, clause: &str) -> Result<()> {
    if has_aggregate(expr) {
        return Err(Error::new(SqlState::GROUPING_ERROR, format!("aggregate functions are not allowed in {clause}")));
    }
    forbid_windows(expr, clause)
}

pub(super) fn forbid_windows(expr: &Expr, clause: &str) -> Result<()> {
    let mut found = false;
    visit(expr, &mut |node| found |= matches!(node, Expr::WindowFunction(_)));
    if found {
        Err(Error::new(SqlState::WINDOWING_ERROR, format!("window functions are not allowed in {clause}")))
    } else {
        Ok(())
    }
}

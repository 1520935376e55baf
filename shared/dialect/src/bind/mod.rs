//! From a query's syntax tree to a logical plan.
//!
//! The binder keeps users' names in [`Field`]s beside the plan, and gives every column of the plan a name that is
//! unique in the statement. So duplicates, aliases and scopes follow Redshift's rules, whatever DataFusion's are.
//! Whatever syntax it does not know, it refuses.

mod call;
pub(crate) mod change;
pub(crate) mod constant;
mod correlation;
mod cost;
mod drawn_once;
mod expr;
mod from;
mod grouping;
pub(crate) mod guard;
pub(crate) mod insert;
mod iteration;
mod labels;
mod lateral;
mod limit;
mod literal;
mod marked_join;
mod path;
mod pivot;
mod postgres;
mod query;
mod recursion;
mod repeated_target;
mod row;
mod row_functions;
mod scope;
mod select;
mod set_operation;
mod shapes;
pub(crate) mod sharing;
mod subquery;
pub(crate) mod user_function;
mod values;
pub(crate) mod version;
pub(crate) mod view;
mod window;
mod zone_lists;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Column as PlanColumn;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};
use mayfly_catalog::{Column, Error, Result, Shape, SqlType, View};

pub(crate) use insert::check_default;
use scope::Field;
use view::ViewQuery;

use crate::functions::documents::is_guarded_by;
use crate::functions::keys::{FENCE, OPAQUE};
use crate::limits::{MAX_PLAN_DEPTH, too_complex};
use crate::rules::Typed;
use crate::rules::ambient::{Ambient, Lent};
use crate::rules::shields::separate_lists;
use crate::{Environment, IntoSql, Query, ResultColumn, TableName, Unbound};

/// What the names in a query stand for.
#[derive(Clone, Default)]
pub struct Relations {
    named: HashMap<TableName, Named>,
    pub functions: user_function::Functions,
    /// For those of which the user may not see everything.
    pub guards: HashMap<TableName, guard::Guard>,
}

impl Relations {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn insert(&mut self, name: TableName, named: Named) {
        self.named.insert(name, named);
    }
}

impl std::ops::Deref for Relations {
    type Target = HashMap<TableName, Named>;

    fn deref(&self) -> &Self::Target {
        &self.named
    }
}

#[derive(Clone)]
pub enum Named {
    Table(Relation),
    View(Arc<ViewQuery>),
}

/// A stored table. Its provider reports the schema that [`table_schema`](crate::table_schema) gives.
#[derive(Clone)]
pub struct Relation {
    pub columns: Vec<Column>,
    /// For each column, whether some stored value ends in a blank. Only those are trimmed before they are compared.
    pub trailing_blanks: Vec<bool>,
    pub provider: Arc<dyn TableProvider>,
    /// By their ids, the declared types of an external table's nested columns.
    pub shapes: BTreeMap<u32, Arc<Shape>>,
}

pub struct Planned {
    /// Not yet optimised. Column `i` has the type `arrow_type(columns[i].sql_type)`.
    pub plan: LogicalPlan,
    /// Names may repeat here, though not in the plan.
    pub columns: Vec<ResultColumn>,
    /// For each column, whether it is text that compares without regard to case.
    pub case_insensitive: Vec<bool>,
}

/// Plans a query over the tables that [`Query::tables`] named.
pub fn plan_query(query: &Query, relations: &Relations, state: &SessionState) -> Result<Planned> {
    let mut binder = Binder::new(relations, Some(state));
    let rows = binder.query(query.tree()?, None)?;
    let rows = binder.project(rows.clone(), rows.fields, false)?;
    let case_insensitive = rows.fields.iter().map(|field| field.value.ignores_case()).collect();
    let columns =
        rows.fields.iter().map(|field| ResultColumn { name: field.name.clone(), sql_type: field.value.sql_type });
    Ok(Planned { columns: columns.collect(), plan: binder.finish(rows)?, case_insensitive })
}

struct Binder<'a> {
    relations: &'a Relations,
    /// The view whose query is being bound.
    within: Option<&'a View>,
    /// The views bound so far, and what each use adds to the plan.
    views: HashMap<*const ViewQuery, (Rows, cost::Spent)>,
    watched: Option<view::Watched>,
    unbound: Option<Arc<Unbound>>,
    environment: Arc<Environment>,
    _ambient: Lent,
    /// The WITH queries in scope, innermost last.
    with_queries: Vec<query::WithQuery>,
    /// How often each name has been given out.
    names: HashMap<String, usize>,
    arguments: HashMap<PlanColumn, subquery::Argument>,
    shared_plans: usize,
    cost: cost::Cost,
    inlining: user_function::Inlining,
    tripwires: Vec<guard::Tripwire>,
}

/// A plan, and its columns as the query sees them.
#[derive(Clone)]
struct Rows {
    plan: Arc<LogicalPlan>,
    fields: Vec<Field>,
    /// Query blocks and joins stacked in the plan.
    depth: usize,
}

impl Rows {
    fn new(plan: LogicalPlan, fields: Vec<Field>) -> Self {
        Self { plan: Arc::new(plan), fields, depth: 0 }
    }

    /// Puts a node on top of the plan.
    fn then(self, node: impl FnOnce(Arc<LogicalPlan>) -> datafusion::error::Result<LogicalPlan>) -> Result<Self> {
        Ok(Self { plan: Arc::new(node(self.plan).sql()?), ..self })
    }

    fn filter(self, condition: Expr) -> Result<Self> {
        let condition = separate_lists(condition, true)?;
        self.then(|input| Filter::try_new(condition, input).map(LogicalPlan::Filter))
    }

    fn select(self, exprs: Vec<Expr>) -> Result<Self> {
        let exprs = exprs.into_iter().map(|expr| separate_lists(expr, false)).collect::<Result<_>>()?;
        self.then(|input| Projection::try_new(exprs, input).map(LogicalPlan::Projection))
    }

    fn deeper(self) -> Result<Self> {
        if self.depth >= MAX_PLAN_DEPTH {
            return Err(too_complex(format!(
                "more than {MAX_PLAN_DEPTH} joins and subqueries are stacked on one another"
            )));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'a> Binder<'a> {
    fn new(relations: &'a Relations, state: Option<&SessionState>) -> Self {
        Self { unbound: Unbound::of(state), ..Self::within(relations, state.map(Environment::of).unwrap_or_default()) }
    }

    fn within(relations: &'a Relations, environment: Arc<Environment>) -> Self {
        let (now, style) = (environment.transaction_start.timestamp_micros(), environment.style);
        let _ambient = Ambient { now, style, literals: style }.lend();
        let (within, views, watched, with_queries, names, cost) = Default::default();
        Self {
            unbound: None,
            relations,
            within,
            views,
            watched,
            environment,
            _ambient,
            with_queries,
            names,
            arguments: HashMap::new(),
            shared_plans: 0,
            cost,
            inlining: Default::default(),
            tripwires: Vec::new(),
        }
    }

    /// The plan of a whole statement, as DataFusion can take it.
    fn finish(&mut self, rows: Rows) -> Result<LogicalPlan> {
        self.check_tripwires()?;
        let mut plan = Arc::unwrap_or_clone(self.join_subqueries(rows)?.plan);
        if self.inlining.marks > 0 {
            plan = self.draw_once(plan).sql()?;
        }
        sharing::unshare_single_uses(plan).sql()
    }

    /// `base` the first time, and then `base#2`, `base#3` and so on.
    fn unique(&mut self, base: &str) -> String {
        let count = self.names.entry(base.replace('#', "_")).or_default();
        *count += 1;
        if *count == 1 { base.replace('#', "_") } else { format!("{}#{count}", base.replace('#', "_")) }
    }

    /// A name for a computed column, which no table's column is likely to have.
    fn fresh(&mut self, base: &str) -> String {
        let name = self.unique(base);
        if name.contains('#') { name } else { name + "#1" }
    }

    /// Makes each field a column of the plan, in order. A field that is one already keeps its name unless `rename`.
    fn project(&mut self, rows: Rows, mut fields: Vec<Field>, rename: bool) -> Result<Rows> {
        let (mut seen, mut fenced) = (HashSet::new(), None);
        let mut exprs = Vec::with_capacity(fields.len());
        for field in &mut fields {
            match &field.value.expr {
                Expr::Column(column) if !rename && seen.insert(column.clone()) => exprs.push(field.value.expr.clone()),
                _ => {
                    let name = self.fresh(&field.name);
                    let named = field.value.with_expr(column(&name));
                    let value = std::mem::replace(&mut field.value, named);
                    let sql_type = value.sql_type;
                    if self.cost.needs_fence(&name, &value) {
                        exprs.push(FENCE.apply([value], sql_type).expr.alias(&name));
                        fenced = Some(column(&name));
                    } else if matches!(&*rows.plan, LogicalPlan::Filter(it) if is_guarded_by(&value.expr, &it.predicate))
                    {
                        // A later filter on this column must not be moved beside the test that keeps bad JSON from it.
                        exprs.push(FENCE.apply([value], sql_type).expr.alias(name));
                    } else {
                        exprs.push(value.expr.alias(name));
                    }
                }
            }
        }
        let rows = Rows { fields, ..rows };
        if exprs.iter().map(Expr::try_as_col).eq(rows.plan.schema().columns().iter().map(Some)) {
            return Ok(rows);
        }
        // Some rules look through any stack of projections, so a fence also has a filter, which every row passes.
        let always =
            fenced.map(|column| OPAQUE.apply([Typed::boolean(column.is_null())], SqlType::Boolean).expr.is_not_null());
        always.into_iter().try_fold(rows.select(exprs)?, Rows::filter)
    }

    /// Adds computed columns to those of the plan, and gives references to them.
    fn extend(&mut self, rows: Rows, values: Vec<Expr>, base: &str) -> Result<(Rows, Vec<Expr>)> {
        let mut exprs: Vec<Expr> = rows.plan.schema().columns().into_iter().map(Expr::Column).collect();
        let width = exprs.len();
        let references = values.into_iter().map(|value| match value {
            Expr::Column(_) => value,
            _ => {
                let name = self.fresh(base);
                exprs.push(value.alias(&name));
                column(&name)
            }
        });
        let references = references.collect();
        Ok((if exprs.len() == width { rows } else { rows.select(exprs)? }, references))
    }

    fn function(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        crate::functions::call(name, args, &self.environment)
    }
}

fn column(name: &str) -> Expr {
    Expr::Column(PlanColumn::new_unqualified(name))
}

/// Refuses the first clause that is present.
pub(crate) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

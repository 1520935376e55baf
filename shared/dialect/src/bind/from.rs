//! FROM: tables, subqueries and joins.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, NullEquality, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{
    EmptyRelation, Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, Operator,
};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, JoinOperator, TableFactor};
use itertools::Itertools;
use mayfly_catalog::{Error, ExternalTable, Materialization, Result, SqlState, SqlType};

use super::cost::Spent;
use super::grouping::forbid_aggregates;
use super::iteration::CROSS;
use super::lateral::{has_lateral, is_lateral};
use super::repeated_target::TARGET;
use super::scope::{Field, Scope};
use super::zone_lists::ZONE_LISTS;
use super::{Binder, Named, Relation, Rows, refuse, subquery};
use crate::error::{excerpt, syntax};
use crate::functions::keys::OPAQUE;
use crate::functions::{coalesce, no_such_function};
use crate::names::{fold, parts};
use crate::rules::collation::Collation;
use crate::rules::compare::compare;
use crate::rules::conditional::balanced;
use crate::rules::shields::separate_lists;
use crate::rules::{Origin, Typed};
use crate::{IntoSql, TableName};

pub(super) const SERIES: &str = "generate_series";

impl Binder<'_> {
    pub(super) fn from(&mut self, items: &[ast::TableWithJoins], outer: Option<&Scope>) -> Result<Rows> {
        let Some((first, rest)) = items.split_first() else { return Ok(one_row()) };
        let mut rows = self.joined_tables(first, outer)?;
        for item in rest {
            if self.iterates_over(item, &rows) {
                rows = self.join_in_turn(rows, item, outer)?;
                continue;
            }
            if has_lateral(item) || self.unnests_within(&item.relation, &rows) {
                let bind = |binder: &mut Self, scope: Option<&Scope>| binder.joined_tables(item, scope);
                rows = self.join_lateral(rows, JoinType::Inner, &ast::JoinConstraint::None, outer, bind)?;
                continue;
            }
            let right = self.joined_tables(item, outer)?;
            rows = self.join(rows, right, JoinType::Inner, &ast::JoinConstraint::None, outer, None)?;
        }
        Ok(rows)
    }

    /// Reads a provider under a name that is unique. `fields` describe its columns, in order.
    pub(super) fn scan(
        &mut self,
        name: &str,
        provider: Arc<dyn TableProvider>,
        mut fields: Vec<Field>,
    ) -> Result<Rows> {
        let plan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(provider), None)
            .and_then(LogicalPlanBuilder::build)
            .sql()?;
        fields
            .iter_mut()
            .zip(plan.schema().columns())
            .for_each(|(field, column)| field.value.expr = Expr::Column(column));
        Ok(Rows::new(plan, fields))
    }

    fn joined_tables(&mut self, item: &ast::TableWithJoins, outer: Option<&Scope>) -> Result<Rows> {
        let first = self.table(&item.relation, outer)?;
        self.joins(first, &item.joins, outer)
    }

    pub(super) fn joins(&mut self, mut rows: Rows, joins: &[ast::Join], outer: Option<&Scope>) -> Result<Rows> {
        for join in joins {
            let (kind, constraint) = match &join.join_operator {
                _ if join.global => return Err(Error::unsupported("GLOBAL JOIN")),
                JoinOperator::CrossJoin(constraint)
                | JoinOperator::Join(constraint)
                | JoinOperator::Inner(constraint) => (JoinType::Inner, constraint),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinType::Left, constraint),
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinType::Right, constraint),
                JoinOperator::FullOuter(constraint) => (JoinType::Full, constraint),
                _ => return Err(Error::unsupported(excerpt(join.to_string().trim()))),
            };
            if matches!(constraint, ast::JoinConstraint::None)
                && !matches!(join.join_operator, JoinOperator::CrossJoin(_))
            {
                return Err(syntax("a JOIN needs ON or USING; write CROSS JOIN for all pairs of rows"));
            }
            if let Some(iteration) = self.iteration(&join.relation, &Scope::of(&rows, outer)) {
                rows = self.iterate(rows, &iteration, (kind, constraint), outer)?;
                continue;
            }
            if is_lateral(&join.relation) || self.unnests_within(&join.relation, &rows) {
                rows = self
                    .join_lateral(rows, kind, constraint, outer, |binder, scope| binder.table(&join.relation, scope))?;
                continue;
            }
            let right = self.table(&join.relation, outer)?;
            rows = self.join(rows, right, kind, constraint, outer, None)?;
        }
        Ok(rows)
    }

    pub(super) fn table(&mut self, factor: &TableFactor, outer: Option<&Scope>) -> Result<Rows> {
        if let Some(iteration) = self.iteration(factor, &Scope { outer, ..Scope::default() }) {
            return self.iterate(one_row(), &iteration, CROSS, outer);
        }
        self.cost.charge(Spent::RELATION)?;
        let (rows, alias, name) = match factor {
            TableFactor::Table { name, alias, args, with_hints, with_ordinality, sample, version, .. } => {
                refuse(&[
                    (!with_hints.is_empty(), "a table hint"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (args.is_some() && version.is_some(), "AS OF on a table function"),
                ])?;
                let name = if args.is_some() {
                    TableName::parse(name)?
                } else {
                    TableName::versioned(name, version.as_ref())?
                };
                let label = alias.as_ref().map_or(name.name.clone(), |alias| fold(&alias.name));
                let rows = match args {
                    Some(args) if ZONE_LISTS.contains(&name.name.as_str()) && args.args.is_empty() => {
                        self.zone_list(&name.name, false)?
                    }
                    Some(args) if name.name != SERIES => {
                        let (rows, alias) = self.function_rows(&name, &args.args, alias.as_ref(), outer)?;
                        return named(rows, &alias, Some(name));
                    }
                    Some(args) => self.table_function(&args.args, &label)?,
                    None => self.named_table(&name, &label, outer)?,
                };
                (rows, alias, Some(name))
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. } => {
                refuse(&[(*with_offset || *with_ordinality, "UNNEST WITH OFFSET or ORDINALITY")])?;
                let args = array_exprs.iter().map(|array| FunctionArg::Unnamed(FunctionArgExpr::Expr(array.clone())));
                let name = TableName::bare("unnest".into());
                let (rows, alias) = self.function_rows(&name, &args.collect_vec(), alias.as_ref(), outer)?;
                return named(rows, &alias, Some(name));
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                refuse(&[(sample.is_some(), "TABLESAMPLE")])?;
                (self.query(subquery, outer)?, alias, None)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined_tables(table_with_joins, outer);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined_tables(table_with_joins, outer)?, alias, None)
            }
            TableFactor::Pivot { table, aggregate_functions, value_column, value_source, default_on_null, alias } => {
                refuse(&[(default_on_null.is_some(), "DEFAULT ON NULL")])?;
                let input = self.table(table, outer)?;
                (self.pivot(input, aggregate_functions, value_column, value_source, outer)?, alias, None)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let (input, nulls) =
                    (self.table(table, outer)?, *null_inclusion == Some(ast::NullInclusion::IncludeNulls));
                (self.unpivot(input, value, name, columns, nulls)?, alias, None)
            }
            other => return Err(Error::unsupported(format!("{} in FROM", excerpt(&other.to_string())))),
        };
        named(rows, alias, name)
    }

    fn named_table(&mut self, name: &TableName, label: &str, outer: Option<&Scope>) -> Result<Rows> {
        if let Some(with) = self.with_queries.iter_mut().rfind(|with| name.is_bare() && with.name == name.name) {
            if with.level.is_some_and(|level| level != Scope::level(outer)) {
                return Err(Error::unsupported("a recursive query that names itself in a subquery"));
            }
            with.uses += 1;
            let (rows, cost) = (with.rows.clone(), with.cost);
            self.cost.charge(cost)?;
            // Each use gets columns of its own.
            return self.project(rows.clone(), rows.fields, true);
        }
        let missing = || Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"));
        let named = self.relations.get(name).ok_or_else(missing)?;
        let rows = match named {
            Named::Table(relation) => self.stored_table(relation, label)?,
            Named::View(view) => self.view(view)?,
        };
        let rows = self.guarded(rows, name)?;
        let (hidden, listed) = rows.fields.into_iter().partition(|field| field.hidden);
        let mut fields = [self.seen(name, named, listed)?, hidden].concat();
        // What a view's `*` stands for must not depend on who asks.
        if self.within.is_none() && self.watched.is_none() && *name != TARGET {
            fields.iter_mut().for_each(|field| field.withheld = field.denied.is_some());
        }
        Ok(Rows { fields, ..rows })
    }

    pub(super) fn stored_table(&mut self, relation: &Relation, label: &str) -> Result<Rows> {
        let fields = relation.columns.iter().zip(&relation.trailing_blanks).map(|(column, blanks)| {
            let blanks = matches!(column.sql_type, SqlType::Varchar(_)) && *blanks;
            let value = Typed::new(Expr::default(), column.sql_type).collated(Collation::of(column));
            let shape = relation.shapes.get(&column.id).cloned();
            Field {
                hidden: ExternalTable::is_pseudo(column),
                ..Field::new(&column.name, Typed { blanks, shape, ..value })
            }
        });
        let label = self.unique(label);
        let mut rows = self.scan(&label, relation.provider.clone(), fields.collect())?;
        // A materialized view also stores the groups that its HAVING rejects.
        let has_flag = relation.columns.last().is_some_and(|column| column.id == Materialization::SHOWN_ID);
        let shown = rows.fields.pop_if(|_| has_flag);
        shown.into_iter().try_fold(rows, |rows, shown| rows.filter(shown.value.expr))
    }

    pub(super) fn table_function(&mut self, written: &[FunctionArg], label: &str) -> Result<Rows> {
        let args = written.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => self.expr(arg, &Scope::default()),
            _ => Err(syntax("generate_series takes plain arguments")),
        });
        let typed = |arg: Typed| if arg.is_untyped() { arg.coerce(SqlType::Integer) } else { Ok(arg) };
        let args: Vec<Typed> = args.map(|arg| typed(arg?)).try_collect()?;
        let numbers: Option<Vec<i64>> = args.iter().map(Typed::constant_integer).collect();
        let (start, end, step) = match numbers.as_deref() {
            Some(&[start, end]) => (start, end, 1),
            Some(&[_, _, 0]) => {
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "the step of a series cannot be 0"));
            }
            Some(&[start, end, step]) => (start, end, step),
            Some(_) => return Err(no_such_function(SERIES, &args)),
            None if args.iter().any(|arg| arg.constant().is_some_and(|value| value.is_null())) => (1, 0, 1),
            None => return Err(Error::unsupported("generate_series of anything but constant integers")),
        };
        let schema = Arc::new(Schema::new(vec![ArrowField::new("value", DataType::Int64, false)]));
        let series = GenerateSeriesTable::new(
            schema,
            GenSeriesArgs::Int64Args { start, end, step, include_end: true, name: SERIES },
        );
        let table = self.unique(label);
        let rows =
            self.scan(&table, Arc::new(series), vec![Field::new(label, Typed::new(Expr::default(), SqlType::BigInt))])?;
        // An encoded series gives its column even if none is wanted, so a test that every row passes wants it.
        let is_present = OPAQUE.apply([rows.fields[0].value.clone()], SqlType::BigInt).expr.is_not_null();
        let rows = rows.filter(is_present)?;
        let sql_type =
            if args.iter().any(|arg| arg.sql_type == SqlType::BigInt) { SqlType::BigInt } else { SqlType::Integer };
        let value = rows.fields[0].value.clone().coerce(sql_type)?;
        self.project(rows, vec![Field::new(label, value)], true)
    }

    /// `matching` must hold besides the constraint.
    pub(super) fn join(
        &mut self,
        left: Rows,
        right: Rows,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
        outer: Option<&Scope>,
        matching: Option<Expr>,
    ) -> Result<Rows> {
        let mut tables = right.fields.iter().filter_map(|field| field.table.as_ref()).dedup();
        if let Some(table) = tables.find(|table| left.fields.iter().any(|field| field.table.as_ref() == Some(table))) {
            return Err(Error::new(
                SqlState::DUPLICATE_ALIAS,
                format!("table name \"{table}\" is specified more than once; give it an alias"),
            ));
        }
        let pairs = join(left.plan.clone(), right.plan.clone(), JoinType::Inner, Vec::new(), None).sql()?;
        let fields = left.fields.iter().chain(&right.fields).cloned().collect();
        let mut rows = Rows { depth: left.depth.max(right.depth), ..Rows::new(pairs, fields) }.deeper()?;
        let condition = match constraint {
            ast::JoinConstraint::None => return matching.into_iter().try_fold(rows, Rows::filter),
            ast::JoinConstraint::On(on) => self.condition(on, &Scope::of(&rows, outer), "ON")?,
            ast::JoinConstraint::Using(names) => {
                merge(&mut rows, left.fields.len(), kind, names.iter().map(|name| parts(name).join(".")).collect())?
            }
            ast::JoinConstraint::Natural => {
                let names = |side: &Rows| {
                    side.fields.iter().filter(|field| field.is_listed()).map(|field| field.name.clone()).collect_vec()
                };
                let (mut shared, others) = (names(&left), names(&right));
                shared.retain(|name| others.contains(name));
                merge(&mut rows, left.fields.len(), kind, shared)?
            }
        };
        forbid_aggregates(&condition, "a join's condition")?;
        let condition = matching.into_iter().fold(condition, Expr::and);
        if kind == JoinType::Inner && (subquery::is_in(&condition) || condition.contains_outer()) {
            return rows.filter(condition);
        }
        let condition = separate_lists(condition, true)?;
        rows.then(|_| join(left.plan, right.plan, kind, Vec::new(), Some(condition)))
    }
}

/// Only set operations give keys, and in those NULLs match. The optimiser finds the keys in any other join's filter.
pub(super) fn join(
    left: Arc<LogicalPlan>,
    right: Arc<LogicalPlan>,
    kind: JoinType,
    keys: Vec<(Expr, Expr)>,
    filter: Option<Expr>,
) -> datafusion::error::Result<LogicalPlan> {
    let nulls = if keys.is_empty() { NullEquality::NullEqualsNothing } else { NullEquality::NullEqualsNull };
    Join::try_new(left, right, keys, filter, kind, JoinConstraint::On, nulls, false).map(LogicalPlan::Join)
}

pub(super) fn one_row() -> Rows {
    Rows::new(
        LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) }),
        Vec::new(),
    )
}

/// Gives the columns of an item of FROM their table's name.
fn named(mut rows: Rows, alias: &Option<ast::TableAlias>, mut name: Option<TableName>) -> Result<Rows> {
    rows.fields.retain(|field| !field.merged);
    if let Some(alias) = alias {
        rows = rename_columns(rows, alias)?;
        name = Some(TableName::bare(fold(&alias.name)));
    }
    let table = name.map(Arc::new);
    for field in &mut rows.fields {
        field.table = table.clone();
        // A column of NULLs can still become anything, but a column of strings is text from here on.
        if field.value.origin == Origin::Quoted {
            field.value.origin = Origin::Typed;
        }
    }
    Ok(rows)
}

/// Applies the column list of an alias.
pub(super) fn rename_columns(mut rows: Rows, alias: &ast::TableAlias) -> Result<Rows> {
    refuse(&[
        (alias.at.is_some(), "AT in FROM"),
        (alias.columns.iter().any(|column| column.data_type.is_some()), "a type in an alias"),
    ])?;
    // A join in brackets has hidden fields amid the others.
    rows.fields.sort_by_key(|field| field.hidden);
    let width = rows.fields.partition_point(|field| !field.hidden);
    if alias.columns.len() > width {
        let message = format!("\"{}\" has {} columns, but {} are named", fold(&alias.name), width, alias.columns.len());
        return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
    }
    rows.fields.iter_mut().zip(&alias.columns).for_each(|(field, column)| field.name = fold(&column.name));
    Ok(rows)
}

/// The condition of USING. Each pair of columns becomes one, and those come first.
fn merge(rows: &mut Rows, left_width: usize, kind: JoinType, names: Vec<String>) -> Result<Expr> {
    let (mut merged, mut tests) = (Vec::new(), Vec::new());
    for name in names {
        let take = |side: &mut [Field]| {
            let mut named = side.iter_mut().filter(|field| field.name == name && !field.merged);
            match (named.next(), named.next()) {
                (Some(field), None) => {
                    field.merged = true;
                    Ok(field.read())
                }
                (None, _) => Err(Error::new(
                    SqlState::UNDEFINED_COLUMN,
                    format!("column \"{name}\" of USING is not on both sides"),
                )),
                _ => Err(super::scope::ambiguous(&name)),
            }
        };
        let (left, right) = rows.fields.split_at_mut(left_width);
        let (left, right) = (take(left)?, take(right)?);
        tests.push(compare(left.clone(), Operator::Eq, right.clone())?);
        let value = match kind {
            JoinType::Full => coalesce(vec![left, right])?,
            JoinType::Right => right,
            _ => left,
        };
        merged.push(Field::new(name, value));
    }
    rows.fields.splice(..0, merged);
    Ok(balanced(tests, Operator::And))
}

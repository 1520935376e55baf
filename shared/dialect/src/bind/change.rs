//! DELETE, UPDATE and MERGE, as one query over the target's row positions.
//!
//! Each row of the result deletes a row, writes one, or both:
//!
//! ```text
//! the table's columns    the row to write
//! position               the row to delete, or NULL
//! copy                   NULL writes nothing; of the rows with one number from 0 up, only one is written
//! ```
//!
//! If the statement never writes, there is only the position. Sources appear once in the plan, so they run once.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, LogicalPlan, Window, cast, lit};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use mayfly_catalog::{Column, Error, Result, SqlState, SqlType};

use super::grouping::forbid_aggregates;
use super::guard::{Guard, is_stored_value};
use super::insert::{check_width, filled_columns, is_default};
use super::repeated_target::{Repetition, TARGET, repetition};
use super::scope::{Field, Scope};
use super::{Binder, Named, Relation, Relations, Rows, column};
use crate::error::syntax;
use crate::functions::keys::FENCE;
use crate::grammar::change::{Clause, Effect, Tree};
use crate::rules::Typed;
use crate::rules::conditional::case;
use crate::{Dml, IntoSql, TableName, Verb, arrow_type};

/// The copy of a row that is written whatever other rows there are.
const ALWAYS: i64 = -1;

/// The table that a statement changes.
pub struct Target {
    /// With its schema.
    pub name: TableName,
    /// Its last column holds row positions.
    pub relation: Relation,
    /// Those of the names that the statement reads which mean this table.
    pub other_names: Vec<TableName>,
    pub guard: Option<Guard>,
}

pub struct PlannedChange {
    /// Not yet optimised.
    pub plan: LogicalPlan,
    /// Whether rows may be copies of each other.
    pub has_copies: bool,
}

pub fn plan_change(
    change: &Dml,
    target: &Target,
    mut relations: Relations,
    state: &SessionState,
) -> Result<PlannedChange> {
    let tree = &*change.tree;
    relations.insert(TARGET, Named::Table(target.relation.clone()));
    relations.guards.extend(target.guard.clone().map(|guard| (TARGET, guard)));
    let bind = |repetition: Option<&Repetition>| {
        let mut binder = Binder::new(&relations, Some(state));
        binder.with(tree.with.as_ref(), None)?;
        let joined = match repetition {
            Some(repetition) => binder.within_sources(tree, &repetition.sources, target)?,
            None if change.verb == Verb::Merge => binder.merged(tree, target)?,
            None => binder.beside_sources(tree, target)?,
        };
        let has_copies = joined.copy.constant().is_none();
        let is_optional = repetition.is_some() && joined.position.expr.nullable(joined.rows.plan.schema()).sql()?;
        let rows = binder.effects(joined, &tree.clauses)?;
        // Only now is it known that this is no self-join.
        if is_optional {
            return Err(Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                "the target of an UPDATE cannot be the optional side of an outer join; move that join into a subquery",
            ));
        }
        Ok::<_, Error>(PlannedChange { has_copies: has_copies && rows.fields.len() > 1, plan: binder.finish(rows)? })
    };
    let Some(repetition) =
        (change.verb == Verb::Update && !target.other_names.is_empty()).then(|| repetition(tree, target)).flatten()
    else {
        return bind(None);
    };
    match bind(Some(&repetition)) {
        // The statement uses the target's own name too, so it is a self-join.
        Err(error) if error.state == SqlState::UNDEFINED_TABLE && !repetition.has_same_name => bind(None),
        Ok(_) if repetition.is_ambiguous => Err(Error::new(
            SqlState::DUPLICATE_ALIAS,
            format!("FROM has the target \"{}\" several times; join it to them in WHERE", target.name.name),
        )),
        planned => planned,
    }
}

/// The target with its sources.
struct Joined<'t> {
    rows: Rows,
    columns: &'t [Column],
    /// The target's values.
    old: Vec<Typed>,
    position: Typed,
    /// What can be named where nothing has matched.
    source: Vec<Field>,
    copy: Typed,
}

impl<'t> Joined<'t> {
    /// `rows` has the target's fields somewhere among its own.
    fn new(rows: Rows, target: &'t Target) -> Result<Self> {
        let lost = || Error::internal("the target is not among the tables");
        let (last, columns) = target.relation.columns.split_last().ok_or_else(lost)?;
        let at = rows.fields.iter().position(|field| field.name == last.name).ok_or_else(lost)?;
        let first = at.checked_sub(columns.len()).ok_or_else(lost)?;
        let stored = rows.fields.iter().filter(|field| is_stored_value(field)).collect_vec();
        let old = if stored.is_empty() { rows.fields[first..at].iter().collect() } else { stored };
        Ok(Self {
            columns,
            old: old.into_iter().take(columns.len()).map(|field| field.value.clone()).collect(),
            position: rows.fields[at].value.clone(),
            source: rows.fields[..first].to_vec(),
            copy: Typed::literal(ALWAYS, SqlType::BigInt),
            rows,
        })
    }
}

impl Binder<'_> {
    fn target(&mut self, tree: &Tree, target: &Target) -> Result<Rows> {
        let name = tree.alias.clone().map_or_else(|| target.name.clone(), TableName::bare);
        let rows = self.stored_table(&target.relation, &name.name)?;
        let mut rows = self.guarded(rows, &TARGET)?;
        let name = Arc::new(name);
        rows.fields.iter_mut().for_each(|field| field.table = Some(name.clone()));
        Ok(rows)
    }

    fn beside_sources<'t>(&mut self, tree: &Tree, target: &'t Target) -> Result<Joined<'t>> {
        let mut rows = self.target(tree, target)?;
        if !tree.sources.is_empty() {
            let sources = self.from(&tree.sources, None)?;
            rows = self.join(rows, sources, JoinType::Inner, &ast::JoinConstraint::None, None, None)?;
        }
        self.filtered(tree, Joined::new(rows, target)?)
    }

    fn within_sources<'t>(
        &mut self,
        tree: &Tree,
        sources: &[ast::TableWithJoins],
        target: &'t Target,
    ) -> Result<Joined<'t>> {
        let joined = Joined::new(self.from(sources, None)?, target)?;
        self.filtered(tree, joined)
    }

    /// Applies WHERE. A row that several source rows match is updated from any one of them.
    fn filtered<'t>(&mut self, tree: &Tree, mut joined: Joined<'t>) -> Result<Joined<'t>> {
        if let Some(condition) = &tree.condition {
            let condition = self.condition(condition, &Scope::of(&joined.rows, None), "WHERE")?;
            forbid_aggregates(&condition, "WHERE")?;
            joined.rows = joined.rows.filter(condition)?;
        }
        if !tree.sources.is_empty() {
            joined.copy = joined.position.clone();
        }
        Ok(joined)
    }

    fn merged<'t>(&mut self, tree: &Tree, target: &'t Target) -> Result<Joined<'t>> {
        let (mut source, mut copy) = (self.from(&tree.sources, None)?, None);
        // REMOVE DUPLICATES writes each source row once, however many rows it replaces.
        if tree.clauses.is_empty() {
            let name = self.fresh("source_row");
            let numbered = |input| Window::try_new(vec![row_number().alias(&name)], input).map(LogicalPlan::Window);
            source = source.then(numbered)?;
            copy = Some(Typed::new(cast(column(&name), arrow_type(SqlType::BigInt)), SqlType::BigInt));
        }
        let inserts = copy.is_some() || tree.clauses.iter().any(|clause| !clause.matched);
        let kind = if inserts { JoinType::Left } else { JoinType::Inner };
        let on = tree.condition.clone().map_or(ast::JoinConstraint::None, ast::JoinConstraint::On);
        let rows = self.target(tree, target)?;
        let joined = Joined::new(self.join(source, rows, kind, &on, None, None)?, target)?;
        Ok(Joined { copy: copy.unwrap_or(joined.copy), ..joined })
    }

    fn effects(&mut self, joined: Joined, clauses: &[Clause]) -> Result<Rows> {
        let unmatched = Rows { fields: joined.source.clone(), ..joined.rows.clone() };
        let scope = |matched| Scope::of(if matched { &joined.rows } else { &unmatched }, None);
        let (rows, choice) = self.choose(&joined, clauses, scope)?;
        let mut written = Vec::new();
        if clauses.is_empty() {
            written.push((lit(true), self.whole_source(&joined)?));
        }
        for (clause, number) in clauses.iter().zip(0i32..) {
            if let Effect::Write { columns, values } = &clause.effect {
                let applies = choice.clone().map_or(lit(true), |choice| choice.eq(lit(number)));
                written
                    .push((applies, self.new_row(&joined, clause.matched, columns, values, &scope(clause.matched))?));
            }
        }
        let position = Field::new("position", joined.position.clone());
        if written.is_empty() {
            return self.project(rows, vec![position], true);
        }
        let by_clause = |value: &dyn Fn(&[Typed]) -> Typed, sql_type| match &written[..] {
            [(_, row)] if choice.is_none() => Ok(value(row)),
            _ => {
                let branches = written.iter().map(|(applies, row)| (applies.clone(), value(row)));
                case(branches.collect(), Typed::null(sql_type), "MERGE")
            }
        };
        let mut fields = Vec::new();
        for (at, column) in joined.columns.iter().enumerate() {
            fields.push(Field::new(&column.name, by_clause(&|row| row[at].clone(), column.sql_type)?));
        }
        fields.extend([position, Field::new("copy", by_clause(&|_| joined.copy.clone(), SqlType::BigInt)?)]);
        self.project(rows, fields, true)
    }

    /// Keeps the rows that some clause acts on, with that clause's number unless they all take the same.
    fn choose<'s>(
        &mut self,
        joined: &Joined,
        clauses: &[Clause],
        scope: impl Fn(bool) -> Scope<'s>,
    ) -> Result<(Rows, Option<Expr>)> {
        if let [] | [Clause { matched: true, condition: None, effect: Effect::Delete | Effect::Write { .. } }] = clauses
        {
            return Ok((joined.rows.clone(), None));
        }
        let none = || Typed::null(SqlType::Integer);
        let mut first_that_applies = |matched| {
            let (mut branches, mut otherwise) = (Vec::new(), none());
            for (clause, number) in clauses.iter().zip(0..).filter(|(clause, _)| clause.matched == matched) {
                let number = if matches!(clause.effect, Effect::Nothing) { none() } else { Typed::integer(number) };
                match &clause.condition {
                    Some(test) => {
                        branches.push((self.plain_expr(test, &scope(matched), "WHEN")?.condition("WHEN")?, number))
                    }
                    None => otherwise = number,
                }
            }
            case(branches, otherwise, "MERGE")
        };
        let (matched, unmatched) = (first_that_applies(true)?, first_that_applies(false)?);
        let number = case(vec![(joined.position.expr.clone().is_not_null(), matched)], unmatched, "MERGE")?;
        let number = FENCE.apply([number], SqlType::Integer).expr;
        let (rows, mut choice) = self.extend(joined.rows.clone(), vec![number], "clause")?;
        let choice = choice.swap_remove(0);
        Ok((rows.filter(choice.clone().is_not_null())?, Some(choice)))
    }

    fn new_row(
        &mut self,
        joined: &Joined,
        matched: bool,
        names: &[String],
        values: &[ast::Expr],
        scope: &Scope,
    ) -> Result<Vec<Typed>> {
        let filled = filled_columns(names, joined.columns)?;
        check_width(values.len(), names, &filled)?;
        let value = |(column, old): (&Column, &Typed)| match filled
            .iter()
            .zip(values)
            .find(|(filled, _)| filled.id == column.id)
        {
            None if matched => Ok(old.clone()),
            Some((_, value)) if !is_default(value) => {
                let value = self.plain_expr(value, scope, if matched { "UPDATE" } else { "VALUES" })?;
                self.stored(value, column)
            }
            _ => self.default_of(column),
        };
        joined.columns.iter().zip(&joined.old).map(value).collect()
    }

    fn whole_source(&mut self, joined: &Joined) -> Result<Vec<Typed>> {
        let fields = joined.source.iter().filter(|field| field.is_listed()).collect_vec();
        if fields.len() != joined.columns.len() {
            return Err(syntax(format!(
                "REMOVE DUPLICATES needs a source with the target's {} columns, but it has {}",
                joined.columns.len(),
                fields.len()
            )));
        }
        fields.iter().zip(joined.columns).map(|(field, column)| self.stored(field.read(), column)).collect()
    }
}

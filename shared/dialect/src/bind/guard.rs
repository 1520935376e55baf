//! What stands between a relation and a user who may not see all of it.
//!
//! ```text
//! scan ─► filter by row policies ─► Secured ─► masks ─► NULL for denied columns ─► the user's query
//! ```
//!
//! A denied column's value is never in reach, so a missed check could only give NULLs. Reading one trips a wire, which
//! fails the statement.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr};
use mayfly_catalog::{Error, Policy, PolicyKind, Result, SqlState, SqlType};

use super::from::one_row;
use super::repeated_target::TARGET;
use super::scope::{Field, Scope};
use super::view::{ViewQuery, ViewShape, shape_of};
use super::{Binder, Relations, Rows};
use crate::functions::keys::FENCE;
use crate::operators::{Marked, Purpose};
use crate::rules::Typed;
use crate::{Query, TableName};

/// Columns are given by their places in the relation.
#[derive(Clone, Default)]
pub struct Guard {
    /// Its name, for errors.
    pub relation: String,
    pub denied: BTreeSet<usize>,
    /// `None` if no row is hidden. Without any policy, all are.
    pub rows: Option<Vec<Applied>>,
    /// A row need pass only one of those.
    pub takes_any: bool,
    pub masks: Vec<Applied>,
    /// The plan is only to be shown, and must give away neither the policies nor the size of what they hide.
    pub is_concealed: bool,
}

#[derive(Clone)]
pub struct Applied {
    pub policy: Arc<Policy>,
    pub query: Arc<ViewQuery>,
    pub inputs: Vec<usize>,
    /// For each of a mask's expressions, its column, unless another mask has that.
    pub outputs: Vec<Option<usize>>,
}

pub(super) struct Tripwire {
    is_tripped: Rc<Cell<bool>>,
    column: String,
    relation: String,
}

/// Checks a new policy, whose view has no binding yet. The shape has a column for each expression.
pub fn policy_shape(policy: &Policy, query: &Query, relations: &Relations) -> Result<ViewShape> {
    shape_of(&policy.view.settings, relations, |binder| {
        let inputs = policy.inputs.iter().map(|(name, sql_type)| Field::new(name, Typed::null(*sql_type)));
        let rows = binder.project(one_row(), inputs.collect(), true)?;
        let values = binder.policy_values(policy, query, &rows, &Vec::from_iter(0..policy.inputs.len()))?;
        Ok(Rows { fields: values.into_iter().map(|value| Field::new("value", value)).collect(), ..rows })
    })
}

/// Whether it holds what a column of a statement's target really has, to write that back.
pub(super) fn is_stored_value(field: &Field) -> bool {
    field.hidden && field.denied.is_some() && field.name.is_empty()
}

impl<'a> Binder<'a> {
    /// `rows` are those of the relation `name`, with a field for each column.
    pub(super) fn guarded(&mut self, mut rows: Rows, name: &TableName) -> Result<Rows> {
        let relations = self.relations;
        let Some(guard) = relations.guards.get(name) else { return Ok(rows) };
        let stored = rows.fields.clone();
        if let Some(policies) = &guard.rows {
            let mut tests = Vec::new();
            for applied in policies {
                tests.extend(self.apply(applied, &rows)?.into_iter().map(|test| test.expr));
            }
            let test = tests.into_iter().reduce(if guard.takes_any { Expr::or } else { Expr::and });
            rows = secured(rows.filter(test.unwrap_or(lit(false)))?)?;
        }
        rows = self.masked(rows, &guard.masks)?;
        if guard.is_concealed {
            let nothing = EmptyRelation { produce_one_row: false, schema: rows.plan.schema().clone() };
            rows = secured(rows.then(|_| Ok(LogicalPlan::EmptyRelation(nothing)))?)?;
        }
        for &at in &guard.denied {
            let field = &mut rows.fields[at];
            field.value = field.value.with_expr(Typed::null(field.value.sql_type).expr);
            field.denied = Some(self.tripwire(&field.name, guard));
        }
        if *name == TARGET {
            for field in stored {
                let denied = Some(self.tripwire(&field.name, guard));
                rows.fields.push(Field { hidden: true, denied, ..Field::new("", field.value) });
            }
        }
        Ok(rows)
    }

    pub(super) fn check_tripwires(&self) -> Result<()> {
        let Some(Tripwire { column, relation, .. }) = self.tripwires.iter().find(|it| it.is_tripped.get()) else {
            return Ok(());
        };
        let message = format!("permission denied for column \"{column}\" of \"{relation}\"; it takes SELECT");
        Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message))
    }

    fn tripwire(&mut self, column: &str, guard: &Guard) -> Rc<Cell<bool>> {
        let (is_tripped, column, relation) = (Rc::<Cell<bool>>::default(), column.to_owned(), guard.relation.clone());
        self.tripwires.push(Tripwire { is_tripped: is_tripped.clone(), column, relation });
        is_tripped
    }

    /// Every mask reads the stored values.
    fn masked(&mut self, rows: Rows, masks: &'a [Applied]) -> Result<Rows> {
        let (mut places, mut values) = (Vec::new(), Vec::new());
        for applied in masks {
            for (value, at) in self.apply(applied, &rows)?.into_iter().zip(&applied.outputs) {
                let Some(at) = *at else { continue };
                let sql_type = rows.fields[at].value.sql_type;
                // Merged into the user's expressions, a branch that gives the stored value could fail and quote it.
                values.push(FENCE.apply([value.cast(sql_type, false)?], sql_type).expr);
                places.push(at);
            }
        }
        let (mut rows, columns) = self.extend(rows, values, "masked")?;
        for (at, column) in places.into_iter().zip(columns) {
            let value = &mut rows.fields[at].value;
            (value.expr, value.blanks) = (column, matches!(value.sql_type, SqlType::Varchar(_)));
        }
        Ok(rows)
    }

    fn apply(&mut self, applied: &'a Applied, rows: &Rows) -> Result<Vec<Typed>> {
        let Applied { policy, query, inputs, .. } = applied;
        self.inside(query, |binder| binder.policy_values(policy, &query.query, rows, inputs))
    }

    fn policy_values(&mut self, policy: &Policy, query: &Query, rows: &Rows, inputs: &[usize]) -> Result<Vec<Typed>> {
        let table = policy.alias.clone().map(|alias| Arc::new(TableName::bare(alias)));
        let input = |((name, _), at): (&(String, SqlType), &usize)| Field {
            table: table.clone(),
            ..Field::new(name, rows.fields[*at].value.clone())
        };
        let rows = Rows { fields: policy.inputs.iter().zip(inputs).map(input).collect(), ..rows.clone() };
        let scope = Scope::of(&rows, None);
        let bind = |syntax| match policy.kind {
            PolicyKind::Rows => self.plain_condition(syntax, &scope, "a policy").map(Typed::boolean),
            PolicyKind::Masking => self.plain_expr(syntax, &scope, "a policy"),
        };
        expressions(query)?.into_iter().map(bind).collect()
    }
}

fn secured(rows: Rows) -> Result<Rows> {
    rows.then(|input| Ok(Marked { purpose: Purpose::Secured, input }.into()))
}

fn expressions(query: &Query) -> Result<Vec<&ast::Expr>> {
    let items = match query.tree()?.body.as_ref() {
        SetExpr::Select(select) => select.projection.as_slice(),
        _ => &[],
    };
    let plain: Vec<_> = items
        .iter()
        .filter_map(|item| if let SelectItem::UnnamedExpr(expr) = item { Some(expr) } else { None })
        .collect();
    if plain.is_empty() || plain.len() < items.len() {
        return Err(crate::error::syntax("a policy takes only expressions"));
    }
    Ok(plain)
}

//! Views. A view's text is bound anew for each statement, once however often the statement uses it.
//!
//! A bound view is shown its tables as they were when it was made: the same columns under the same names, found by id.
//! So its text keeps its meaning through renames and added columns.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use mayfly_catalog::{Column, Error, Result, SeenColumn, SqlState, View, ViewCall};

use super::cost::Spent;
use super::scope::Field;
use super::{Binder, Named, Relations, Rows};
use crate::definition::check_names;
use crate::error::syntax;
use crate::rules::Typed;
use crate::rules::ambient::Ambient;
use crate::{Environment, Query, Style, TableName};

/// A view with everything that it reads.
pub struct ViewQuery {
    pub view: Arc<View>,
    pub query: Query,
    pub relations: Relations,
}

/// What a query gives as a view, and what it sees of each of its relations.
pub struct ViewShape {
    pub columns: Vec<Column>,
    pub seen: HashMap<TableName, Vec<SeenColumn>>,
    pub calls: Vec<ViewCall>,
}

/// For each relation of a new view, its columns and whether the query has used them.
pub(super) type Watched = HashMap<TableName, Vec<(SeenColumn, Rc<Cell<bool>>)>>;

/// Checks the query of a new view, whose first columns are to have `names`, and which will keep `settings`.
pub fn view_shape(
    query: &Query,
    names: &[String],
    settings: &BTreeMap<String, String>,
    relations: &Relations,
) -> Result<ViewShape> {
    shape_of(settings, relations, |binder| binder.view_rows(query, names))
}

pub(super) fn shape_of(
    settings: &BTreeMap<String, String>,
    relations: &Relations,
    bind: impl FnOnce(&mut Binder) -> Result<Rows>,
) -> Result<ViewShape> {
    let mut binder = Binder { watched: Some(Watched::new()), ..Binder::new(relations, None) };
    let _literals = Ambient::reading_literals(Style::of(settings, Ambient::current().now));
    let columns = columns_of(&bind(&mut binder)?);
    binder.check_tripwires()?;
    let calls = binder.functions_used();
    let seen = binder.watched.into_iter().flatten().map(|(name, columns)| {
        (name, columns.into_iter().map(|(column, used)| SeenColumn { used: used.get(), ..column }).collect())
    });
    Ok(ViewShape { columns, seen: seen.collect(), calls })
}

/// The columns that a view has now.
pub fn view_columns(view: &ViewQuery) -> Result<Vec<Column>> {
    Ok(columns_of(&Binder::new(&view.relations, None).view(view)?))
}

/// The plan of a view by itself, not yet optimised.
pub fn plan_view(view: &ViewQuery, environment: Arc<Environment>) -> Result<LogicalPlan> {
    let mut binder = Binder::within(&view.relations, environment);
    let rows = binder.view(view)?;
    binder.finish(rows)
}

/// Says in which view an error arose, unless it already names one further in.
pub fn in_view(view: &View, error: Error) -> Error {
    const OPENING: &str = "in view \"";
    if error.message.starts_with(OPENING) {
        return error;
    }
    Error::new(error.state, format!("{OPENING}{}.{}\": {}", view.schema, view.name, error.message))
}

impl<'a> Binder<'a> {
    /// One use of a view.
    pub(super) fn view(&mut self, view: &'a ViewQuery) -> Result<Rows> {
        let (rows, cost) = self.bind_view(view)?.clone();
        self.cost.charge(cost)?;
        // Each use gets columns of its own.
        self.project(rows.clone(), rows.fields, true)
    }

    /// A relation's fields, as the query that is being bound sees them.
    pub(super) fn seen(&mut self, name: &TableName, named: &Named, mut fields: Vec<Field>) -> Result<Vec<Field>> {
        let ids = match named {
            Named::Table(relation) => relation.columns.iter().take(fields.len()).map(|column| column.id).collect_vec(),
            Named::View(_) => (1..=fields.len() as u32).collect(),
        };
        if let Some(source) = self.within.and_then(|view| view.source(name.schema.as_deref(), &name.name)) {
            // A late-binding view's columns have no lasting positions.
            let by_name = matches!(named, Named::View(inner) if inner.view.binding.is_none());
            let places: HashMap<u32, usize> = ids.into_iter().zip(0..).collect();
            let find = |seen: &SeenColumn| match by_name {
                true => fields.iter().find(|field| field.name == seen.name),
                false => places.get(&seen.id).map(|at| &fields[*at]),
            };
            return source.columns.iter().map(|seen| as_seen(seen, find(seen), name)).collect();
        }
        if let (Some(watched), None) = (&mut self.watched, self.within) {
            let columns = watched.entry(name.clone()).or_insert_with(|| {
                let column = |(id, field): (u32, &Field)| SeenColumn { id, name: field.name.clone(), used: false };
                ids.into_iter().zip(&fields).map(|pair| (column(pair), Rc::default())).collect()
            });
            fields.iter_mut().zip(columns).for_each(|(field, (_, used))| field.used = Some(used.clone()));
        }
        Ok(fields)
    }

    /// Binds with the view's own names and settings.
    pub(super) fn inside<T>(&mut self, view: &'a ViewQuery, bind: impl FnOnce(&mut Self) -> T) -> T {
        let relations = std::mem::replace(&mut self.relations, &view.relations);
        let (within, with_queries) = (self.within.replace(&view.view), std::mem::take(&mut self.with_queries));
        // A late-binding view is read as if its text stood in the statement, if there is one.
        let is_late = view.view.binding.is_none() && !self.environment.settings.is_empty();
        let own = Style::of(&view.view.settings, Ambient::current().now);
        let _literals = Ambient::reading_literals(if is_late { self.environment.style } else { own });
        let bound = bind(self);
        (self.relations, self.within, self.with_queries) = (relations, within, with_queries);
        bound
    }

    fn bind_view(&mut self, view: &'a ViewQuery) -> Result<&(Rows, Spent)> {
        // Not its id: a statement may read a view as it was at two times.
        let key = std::ptr::from_ref(view);
        if !self.views.contains_key(&key) {
            // Inner views come first, so that the stack holds one view's syntax at a time.
            for named in view.relations.values() {
                if let Named::View(inner) = named {
                    self.bind_view(inner)?;
                }
            }
            let before = self.cost.spent;
            let rows = self.inside(view, |binder| binder.view_rows(&view.query, &view.view.column_names));
            // It costs nothing until it is used.
            let cost = std::mem::replace(&mut self.cost.spent, before).since(before);
            self.views.insert(key, (rows.map_err(|error| in_view(&view.view, error))?, cost));
        }
        Ok(&self.views[&key])
    }

    fn view_rows(&mut self, query: &Query, names: &[String]) -> Result<Rows> {
        let mut rows = self.query(query.tree()?, None)?;
        if names.len() > rows.fields.len() {
            return Err(syntax("CREATE VIEW names more columns than its query has"));
        }
        rows.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name.clone());
        check_names(rows.fields.len(), rows.fields.iter().map(|field| &field.name).duplicates().next())?;
        Ok(rows)
    }
}

fn columns_of(rows: &Rows) -> Vec<Column> {
    let column = |(field, id): (&Field, u32)| Column {
        case_insensitive: field.value.ignores_case(),
        ..Column::new(id, &field.name, field.value.sql_type)
    };
    rows.fields.iter().zip(1..).map(column).collect()
}

fn as_seen(seen: &SeenColumn, now: Option<&Field>, relation: &TableName) -> Result<Field> {
    match now {
        Some(field) => Ok(Field { denied: field.denied.clone(), ..Field::new(&seen.name, field.value.clone()) }),
        // It only holds its place, for a list of aliases.
        None if !seen.used => Ok(Field::new(&seen.name, Typed::untyped_null())),
        None => {
            let message = format!("column \"{}\" of \"{relation}\" no longer exists; replace the view", seen.name);
            Err(Error::new(SqlState::UNDEFINED_COLUMN, message))
        }
    }
}

//! CREATE VIEW.

use std::sync::Arc;

use mayfly_catalog::{Binding, Column, Error, Object, Power, Result, SqlState, SqlType, TEMP_SCHEMA, View, ViewSource};
use mayfly_dialect::{CreateView, Query, RelationKind, Relations, TableName, ViewShape, view_shape};
use uuid::Uuid;

use super::{Action, Context};
use crate::access::{owner_of, relation};
use crate::names::{Found, already_exists, no_schema, wrong_kind};
use crate::{streams, system};

pub(super) async fn create(context: &mut Context<'_>, statement: &CreateView) -> Result<Action> {
    let (sources, reads_temporary) = sources(context, statement).await?;
    if let Some((schema, topic)) = streams::topic_in(&sources) {
        return Err(streams::only_in_view(&format!("{}.{topic}", schema.name)));
    }
    let (schema, existing) = context.place_for_new(&statement.name.clone().of_new(reads_temporary)?).await?;
    let replaced = match existing {
        Some(Object::View(view)) if statement.or_replace && view.materialized.is_none() => Some(view),
        Some(object) if statement.or_replace => return Err(wrong_kind(&object, RelationKind::View)),
        Some(object) => return Err(already_exists(&object)),
        None => None,
    };
    let id = match &replaced {
        Some(view) => {
            let object = Object::View(view.clone());
            context.require_owner(owner_of(context.transaction, &context.who, &object).await?, relation(&object))?;
            view.id
        }
        None => context.new_id(&schema, Power::CreateOrReplaceView).await?,
    };
    let view = view(context, statement, id, schema, sources).await?;
    if let Some(old) = replaced {
        check_replacement(context, &old, &view).await?;
    }
    context.transaction.put(Object::View(Arc::new(view))).await?;
    Ok(Action::Commit("CREATE VIEW"))
}

/// What a bound view reads, and whether the view reads something temporary.
pub(super) async fn sources(
    context: &mut Context<'_>,
    statement: &CreateView,
) -> Result<(Vec<(TableName, Found)>, bool)> {
    let query = &statement.query;
    let mut sources = Vec::new();
    let mut reads_temporary = false;
    for name in query.tables() {
        if name.version.is_some() {
            return Err(Error::unsupported("AS OF in a view"));
        } else if statement.late_binding {
            reads_temporary |= !query.may_be_path(&name) && check_late_name(context, &name).await? == TEMP_SCHEMA;
        } else {
            let Some(found) = query.unless_path(&name, context.relation(&name).await)? else { continue };
            if let Found::Shared(..) = found {
                return Err(Error::unsupported(format!(
                    "a view of the shared table \"{name}\" without WITH NO SCHEMA BINDING"
                )));
            }
            reads_temporary |= matches!(&found, Found::Stored(object) if object.schema() == TEMP_SCHEMA);
            sources.push((name, found));
        }
    }
    Ok((sources, reads_temporary))
}

pub(super) async fn view(
    context: &mut Context<'_>,
    statement: &CreateView,
    id: Uuid,
    schema: String,
    sources: Vec<(TableName, Found)>,
) -> Result<View> {
    let binding = match statement.late_binding {
        true => None,
        false => Some(bind(context, id, &statement.query, &statement.columns, sources).await?),
    };
    let (name, sql, column_names) = (statement.name.name.clone(), statement.sql.clone(), statement.columns.clone());
    let settings = context.session.settings_for_view();
    Ok(View { id, schema, name, sql, column_names, binding, settings, materialized: None })
}

/// A late-binding view must mean the same under any search path. Returns the name's schema.
async fn check_late_name<'n>(context: &mut Context<'_>, name: &'n TableName) -> Result<&'n str> {
    let Some(schema) = &name.schema else {
        let message =
            format!("a view WITH NO SCHEMA BINDING must give each relation's schema, and \"{name}\" has none");
        return Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
    };
    if name.database.is_none() && !system::is_system(schema) {
        context.transaction.schema(schema).await?.ok_or_else(|| no_schema(schema))?;
    }
    Ok(schema)
}

async fn bind(
    context: &mut Context<'_>,
    id: Uuid,
    query: &Query,
    column_names: &[String],
    objects: Vec<(TableName, Found)>,
) -> Result<Binding> {
    let relations = reads_of(context, id, query, &objects).await?;
    let mut shape = view_shape(query, column_names, &context.session.settings_for_view(), &relations)?;
    Ok(Binding { sources: sources_of(objects, &mut shape), columns: shape.columns, calls: shape.calls })
}

/// What the query of the new view `id` names, without rows.
pub(super) async fn reads_of(
    context: &mut Context<'_>,
    id: Uuid,
    query: &Query,
    objects: &[(TableName, Found)],
) -> Result<Relations> {
    let (mut relations, who) = (Relations::new(), context.who.clone());
    relations.functions = context.functions(query.calls()).await?;
    let mut resolver = context.resolver().without_rows(Some(id));
    for (name, object) in objects {
        resolver.add(&mut relations, &who, name.clone(), object.clone()).await?;
    }
    Ok(relations)
}

pub(super) fn sources_of(objects: Vec<(TableName, Found)>, shape: &mut ViewShape) -> Vec<ViewSource> {
    let source = |(name, found): (TableName, Found)| {
        let (id, through) = match found {
            Found::Stored(Object::External(table)) => (table.id, Some(table.schema.id)),
            Found::Stored(object) => (object.id(), None),
            // The catalog has no entry for it but its schema's.
            Found::Remote(schema, _) => (schema.id, Some(schema.id)),
            Found::System(_) | Found::Shared(..) => return None,
        };
        let columns = shape.seen.remove(&name).unwrap_or_default();
        Some(ViewSource { schema: name.schema, name: name.name, id, through, columns })
    };
    objects.into_iter().filter_map(source).collect()
}

/// A bound view keeps its columns, and may gain more after them.
async fn check_replacement(context: &mut Context<'_>, old: &View, new: &View) -> Result<()> {
    let has_dependents = !context.transaction.dependents(old.id).await?.is_empty();
    let is_protected = context.transaction.protection(old.id).await?.is_in_force();
    let refuse = |reason: String| {
        let message =
            format!("cannot replace view \"{}.{}\": {reason}; drop it and create it again", old.schema, old.name);
        Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message))
    };
    let (old, new) = match (&old.binding, &new.binding) {
        (Some(old), Some(new)) => (&old.columns, &new.columns),
        (Some(_), None) | (None, Some(_)) if has_dependents => {
            return refuse("other views depend on how it is bound".into());
        }
        (_, None) if is_protected => return refuse("it has policies, which a late-binding view cannot".into()),
        _ => return Ok(()),
    };
    for (at, Column { name, sql_type, case_insensitive, .. }) in old.iter().enumerate() {
        let Some(column) = new.get(at).filter(|column| column.name == *name) else {
            return refuse(format!("column \"{name}\" must stay, in the same place"));
        };
        if has_dependents && column.case_insensitive != *case_insensitive {
            return refuse(format!("column \"{name}\" would change its collation"));
        }
        // The length of a computed text follows from its constants, which a new query may well change.
        let both_text = matches!((sql_type, column.sql_type), (SqlType::Varchar(_), SqlType::Varchar(_)));
        if column.sql_type != *sql_type && (has_dependents || !both_text) {
            return refuse(format!("column \"{name}\" would change from {sql_type} to {}", column.sql_type));
        }
    }
    Ok(())
}

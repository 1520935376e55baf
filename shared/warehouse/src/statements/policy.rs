//! CREATE, ALTER, DROP, ATTACH and DETACH of RLS and masking policies, and ALTER TABLE ... ROW LEVEL SECURITY.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{
    Attachment, Binding, Column, Error, Object, Policy, PolicyKind, Protection, Result, SqlState, SqlType, View,
};
use mayfly_dialect::{Attaching, NewPolicy, Policies, TableName, parse_view, policy_shape};
use uuid::Uuid;

use super::create_view::{reads_of, sources_of};
use super::{Action, Context};
use crate::names::{Found, column_of, not_for_external};

/// They are kept together, and every DROP reads them.
const MAX_POLICIES: usize = 5000;
/// A query reads all of its relation's.
const MAX_ATTACHMENTS: usize = 10_000;

/// The tag of a statement about a policy of one kind or the other.
macro_rules! tag {
    ($verb:literal, $kind:expr) => {
        match $kind {
            PolicyKind::Rows => concat!($verb, " RLS POLICY"),
            PolicyKind::Masking => concat!($verb, " MASKING POLICY"),
        }
    };
}

pub(super) async fn policies(context: &mut Context<'_>, statement: &Policies) -> Result<Action> {
    Ok(Action::Commit(match statement {
        Policies::Create(new) => create(context, new).await.map(|()| tag!("CREATE", new.kind))?,
        Policies::Alter { kind, name, sql } => alter(context, *kind, name, sql).await.map(|()| tag!("ALTER", kind))?,
        Policies::Drop { kind, name, if_exists, cascade } => {
            if !if_exists || look_up(context, *kind, name).await?.is_some() {
                drop_policy(context, *kind, name, *cascade).await?;
            }
            tag!("DROP", kind)
        }
        Policies::Attach(it) => attach(context, it).await.map(|()| tag!("ATTACH", it.kind))?,
        Policies::Detach(it) => detach(context, it).await.map(|()| tag!("DETACH", it.kind))?,
        Policies::Switch { table, if_exists, is_on, takes_any } => {
            if !if_exists || context.object_if(true, table).await?.is_some() {
                let (object, protection) = protected(context, table).await?;
                if *is_on || *takes_any {
                    context.check_unshared(&object).await?;
                }
                let switched = Protection { hides_rows: *is_on, takes_any: *takes_any, is_sealed: false, ..protection };
                context.transaction.set_protection(object.id(), switched);
            }
            "ALTER TABLE"
        }
    }))
}

pub(super) async fn find(context: &mut Context<'_>, kind: PolicyKind, name: &str) -> Result<Arc<Policy>> {
    let missing = || Error::new(SqlState::UNDEFINED_OBJECT, format!("{kind} policy \"{name}\" does not exist"));
    look_up(context, kind, name).await?.ok_or_else(missing)
}

async fn look_up(context: &mut Context<'_>, kind: PolicyKind, name: &str) -> Result<Option<Arc<Policy>>> {
    Ok(context.transaction.policies().await?.into_iter().find(|it| it.kind == kind && it.name() == name))
}

async fn create(context: &mut Context<'_>, new: &NewPolicy) -> Result<()> {
    let NewPolicy { kind, name, if_not_exists, inputs, alias, sql } = new.clone();
    if look_up(context, kind, &name).await?.is_some() {
        let taken = Error::new(SqlState::DUPLICATE_OBJECT, format!("{kind} policy \"{name}\" already exists"));
        return if if_not_exists { Ok(()) } else { Err(taken) };
    }
    if context.transaction.policies().await?.len() >= MAX_POLICIES {
        return Err(Error::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            format!("a warehouse can have {MAX_POLICIES} policies"),
        ));
    }
    mayfly_dialect::check_names(inputs.len(), inputs.iter().map(|(name, _)| name).duplicates().next())?;
    let (view, modified_by, modified) = (unbound(context, &name, &sql), context.who.id(), context.warehouse.now());
    let policy = bind(context, Policy { kind, inputs, alias, view, modified_by, modified }, &name, &sql).await?;
    context.transaction.set_policy(kind, &name, Some(policy));
    Ok(())
}

async fn alter(context: &mut Context<'_>, kind: PolicyKind, name: &str, sql: &str) -> Result<()> {
    let old = find(context, kind, name).await?;
    let new = bind(context, Policy::clone(&old), name, sql).await?;
    let (before, after) = (outputs(&old), outputs(&new));
    if before.len() != after.len() || !before.iter().zip(after).all(|(a, b)| is_alike(a.sql_type, b.sql_type)) {
        return Err(mismatch(format!("policy \"{name}\" must keep the number and the types of its expressions")));
    }
    context.transaction.set_policy(kind, name, Some(new));
    Ok(())
}

fn unbound(context: &Context<'_>, name: &str, sql: &str) -> Arc<View> {
    let (schema, name, sql, settings) = ("policy".into(), name.into(), sql.into(), context.session.settings_for_view());
    Arc::new(View {
        id: Uuid::now_v7(),
        schema,
        name,
        sql,
        column_names: Vec::new(),
        binding: None,
        settings,
        materialized: None,
    })
}

/// Whoever writes a policy must be able to read its tables. After that it reads them whoever asks.
async fn bind(context: &mut Context<'_>, policy: Policy, name: &str, sql: &str) -> Result<Policy> {
    let (view, modified_by, modified) = (unbound(context, name, sql), context.who.id(), context.warehouse.now());
    let mut policy = Policy { view, modified_by, modified, ..policy };
    let (query, mut objects) = (parse_view(&policy.view)?, Vec::new());
    for name in query.tables() {
        let Some(found) = query.unless_path(&name, context.relation(&name).await)? else { continue };
        if name.version.is_some() || !matches!(&found, Found::Stored(it) if !it.is_temporary()) {
            return Err(Error::unsupported("a policy that reads the past, a temporary relation or a system table"));
        }
        objects.push((name, found));
    }
    let relations = reads_of(context, policy.view.id, &query, &objects).await?;
    let mut shape = policy_shape(&policy, &query, &relations)?;
    let binding = Binding { sources: sources_of(objects, &mut shape), columns: shape.columns, calls: shape.calls };
    Arc::make_mut(&mut policy.view).binding = Some(binding);
    Ok(policy)
}

async fn drop_policy(context: &mut Context<'_>, kind: PolicyKind, name: &str, cascade: bool) -> Result<()> {
    find(context, kind, name).await?;
    let is_own = |it: &Attachment| it.kind == kind && it.policy == name;
    for (id, protection) in context.transaction.listing().await?.protections {
        if protection.attachments.iter().any(is_own) {
            if !cascade {
                let message = format!("{kind} policy \"{name}\" is attached; DETACH it, or add CASCADE");
                return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
            }
            let mut protection = context.transaction.protection(id).await?;
            protection.attachments.retain(|it| !is_own(it));
            context.transaction.set_protection(id, protection);
        }
    }
    context.transaction.set_policy(kind, name, None);
    Ok(())
}

async fn attach(context: &mut Context<'_>, statement: &Attaching) -> Result<()> {
    let policy = find(context, statement.kind, &statement.name).await?;
    for table in &statement.tables {
        let (object, mut protection) = protected(context, table).await?;
        context.check_unshared(&object).await?;
        let names = match policy.kind {
            PolicyKind::Rows => policy.inputs.iter().map(|(name, _)| name.clone()).collect(),
            PolicyKind::Masking => statement.inputs.clone().unwrap_or_else(|| statement.outputs.clone()),
        };
        let inputs = fitting(&object, &names, policy.inputs.iter().map(|(_, sql_type)| *sql_type).collect(), "takes")?;
        let given = outputs(&policy).iter().map(|it| it.sql_type).filter(|_| policy.kind == PolicyKind::Masking);
        let outputs = fitting(&object, &statement.outputs, given.collect(), "gives")?;
        for recipient in &statement.recipients {
            let new = Attachment {
                kind: policy.kind,
                policy: statement.name.clone(),
                grantee: context.grantee(recipient).await?,
                inputs: inputs.clone(),
                outputs: outputs.clone(),
                priority: statement.priority,
                grantor: context.who.id(),
            };
            protection
                .attachments
                .retain(|old| !is_same(old, &new.policy, new.grantee, &new.outputs) || old.kind != new.kind);
            let clashes = |old: &&Attachment| {
                (&old.policy, &old.inputs) != (&new.policy, &new.inputs)
                    && old.priority == new.priority
                    && old.outputs.iter().any(|id| new.outputs.contains(id))
            };
            if let Some(old) = protection.attachments.iter().find(clashes) {
                let message =
                    format!("policy \"{}\" masks the same column with the same PRIORITY; give another", old.policy);
                return Err(Error::new(SqlState::DUPLICATE_OBJECT, message));
            }
            protection.attachments.insert(new);
        }
        if protection.attachments.len() > MAX_ATTACHMENTS {
            let message =
                format!("a relation can have {MAX_ATTACHMENTS} attachments; attach to roles instead of users");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        context.transaction.set_protection(object.id(), protection);
    }
    Ok(())
}

async fn detach(context: &mut Context<'_>, statement: &Attaching) -> Result<()> {
    let Attaching { kind, name, .. } = statement;
    find(context, *kind, name).await?;
    for table in &statement.tables {
        let (object, mut protection) = protected(context, table).await?;
        let id = |name: &String| column_of(object.columns(), name, &object.full_name()).map(|column| column.id);
        let outputs: Vec<_> = statement.outputs.iter().map(id).try_collect()?;
        for recipient in &statement.recipients {
            let grantee = context.grantee(recipient).await?;
            if protection
                .attachments
                .extract_if(.., |it| it.kind == *kind && is_same(it, name, grantee, &outputs))
                .count()
                == 0
            {
                let message = format!("{kind} policy \"{name}\" is not attached to \"{table}\" in that way");
                return Err(Error::new(SqlState::UNDEFINED_OBJECT, message));
            }
        }
        context.transaction.set_protection(object.id(), protection);
    }
    Ok(())
}

fn is_same(attachment: &Attachment, policy: &str, grantee: mayfly_catalog::Grantee, outputs: &[u32]) -> bool {
    (attachment.policy.as_str(), attachment.grantee, attachment.outputs.as_slice()) == (policy, grantee, outputs)
}

/// A security administrator need have no privilege on it, nor on its schema.
async fn protected(context: &mut Context<'_>, name: &TableName) -> Result<(Object, Protection)> {
    let object = crate::names::relation(context.transaction, &context.session.schemas(), name).await?.stored()?;
    match &object {
        Object::External(table) => Err(not_for_external(table, "a policy")),
        Object::View(view) if view.binding.is_none() => Err(Error::unsupported("a policy on a late-binding view")),
        _ if object.is_temporary() => Err(Error::unsupported("a policy on a temporary relation")),
        _ => context.transaction.protection(object.id()).await.map(|protection| (object, protection)),
    }
}

/// The ids of the columns, which must have the types that the policy takes or gives.
fn fitting(object: &Object, names: &[String], types: Vec<SqlType>, verb: &str) -> Result<Vec<u32>> {
    if names.len() != types.len() {
        return Err(mismatch(format!(
            "the policy {verb} {} values, and {} columns are named",
            types.len(),
            names.len()
        )));
    }
    let id = |(name, wanted): (&String, SqlType)| match column_of(object.columns(), name, &object.full_name())? {
        column if is_alike(column.sql_type, wanted) => Ok(column.id),
        column => Err(mismatch(format!("the policy {verb} {wanted}, and column \"{name}\" is {}", column.sql_type))),
    };
    names.iter().zip(types).map(id).collect()
}

fn outputs(policy: &Policy) -> &[Column] {
    policy.view.binding.as_ref().map_or(&[], |binding| &binding.columns)
}

/// Sizes may differ.
fn is_alike(one: SqlType, other: SqlType) -> bool {
    let is_whole = |it| matches!(it, SqlType::SmallInt | SqlType::Integer | SqlType::BigInt);
    let is_text = |it| matches!(it, SqlType::Char(_) | SqlType::Varchar(_));
    one.oid() == other.oid() || is_whole(one) && is_whole(other) || is_text(one) && is_text(other)
}

fn mismatch(message: String) -> Error {
    Error::new(SqlState::DATATYPE_MISMATCH, message)
}

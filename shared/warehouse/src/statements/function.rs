//! CREATE, ALTER and DROP FUNCTION.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{Error, Function, Object, Power, Result, Scope, SqlState, TEMP_SCHEMA, Transaction, View};
use mayfly_dialect::{CreateFunction, FunctionStatement, Relations, Signature, TableName, check_function};

use super::{Action, Context};
use crate::access::require_usage;
use crate::dependents::{allow, drop_all, spare_policies};
use crate::functions;

pub(super) async fn function(context: &mut Context<'_>, statement: &FunctionStatement) -> Result<Action> {
    match statement {
        FunctionStatement::Create(statement) => create(context, statement).await,
        FunctionStatement::Rename(signature, name) => {
            let function = find(context, signature).await?.ok_or_else(|| missing(signature))?;
            let renamed = Function { name: name.clone(), ..Arc::unwrap_or_clone(function) };
            if let Some(other) = rival(context.transaction, &renamed).await? {
                return Err(already_exists(&other));
            }
            context.transaction.put_function(renamed).await?;
            Ok(Action::Commit("ALTER FUNCTION"))
        }
        FunctionStatement::Owner(signature, owner) => {
            let function = find(context, signature).await?.ok_or_else(|| missing(signature))?;
            let given = Function { owner: context.id_of(owner).await?, ..Arc::unwrap_or_clone(function) };
            context.transaction.put_function(given).await.map(|()| Action::Commit("ALTER FUNCTION"))
        }
        FunctionStatement::Drop { functions, if_exists, cascade } => {
            let mut doomed = Vec::new();
            for signature in functions {
                match find(context, signature).await? {
                    None if !if_exists => return Err(missing(signature)),
                    found => doomed.extend(found),
                }
            }
            drop_functions(context.transaction, &doomed, *cascade).await?;
            Ok(Action::Commit("DROP FUNCTION"))
        }
    }
}

/// Views depend on the functions that they call. As in Redshift, other functions do not.
pub(super) async fn drop_functions(
    transaction: &mut Transaction,
    functions: &[Arc<Function>],
    cascade: bool,
) -> Result<()> {
    for function in functions {
        let views = transaction.dependents(function.id).await?.into_iter().map(Object::View).collect_vec();
        if let Some(view) = views.first() {
            allow(cascade, &format!("drop function {}", function.full_name()), || {
                format!("view \"{}\"", view.full_name())
            })?;
        }
        drop_all(transaction, views, cascade).await?;
        let calls = |view: &View| view.calls().iter().any(|call| call.functions.contains(&function.id));
        spare_policies(transaction, calls, &format!("drop function {}", function.full_name())).await?;
        transaction.remove_function(function).await?;
    }
    Ok(())
}

async fn create(context: &mut Context<'_>, statement: &CreateFunction) -> Result<Action> {
    let CreateFunction { name, or_replace, parameters, returns, volatility, body } = statement.clone();
    let (schema, _) = context.place_for_new(&name).await?;
    if schema == TEMP_SCHEMA {
        return Err(Error::unsupported("a temporary function"));
    }
    let (id, owner, settings) =
        (context.transaction.new_id(&schema), context.session.user_id(), context.session.settings_for_view());
    let mut function = Function { id, schema, name: name.name, owner, parameters, returns, volatility, body, settings };
    match rival(context.transaction, &function).await? {
        Some(old) if or_replace => {
            let owner = context.transaction.present().title_of_function(&old).await?.owner;
            context.require_owner(owner, format!("function {}", old.full_name()))?;
            let has_views = !context.transaction.dependents(old.id).await?.is_empty();
            if old.returns.sql_type.oid() != returns.sql_type.oid() || has_views && old.returns != returns {
                let message = format!("cannot change the type that {} returns; drop it first", old.full_name());
                return Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message));
            }
            (function.id, function.owner) = (old.id, old.owner);
        }
        Some(old) => return Err(already_exists(&old)),
        None => {
            context.require_create(&function.schema, Power::CreateOrReplaceFunction).await?;
            context.grant_defaults(id, &function.schema, Scope::NewFunctions(owner)).await?;
        }
    }
    // Stored first, so that the check meets it if it would call itself.
    context.transaction.put_function(function.clone()).await?;
    let (mut relations, name) = (Relations::new(), TableName::within(&function.schema, &function.name));
    relations.functions = context.functions(&[name]).await?;
    check_function(&function, &relations)?;
    Ok(Action::Commit("CREATE FUNCTION"))
}

/// The stored function that has the same name and parameters.
async fn rival(transaction: &mut Transaction, function: &Function) -> Result<Option<Arc<Function>>> {
    let overloads = transaction.overloads(&function.schema, &function.name).await?;
    Ok(overloads.into_iter().find(|other| other.takes(&function.parameter_types())))
}

pub(crate) async fn find(
    context: &mut Context<'_>,
    Signature { name, types }: &Signature,
) -> Result<Option<Arc<Function>>> {
    require_usage(context.transaction, &context.who, name.schema.as_deref()).await?;
    let mut named = functions::named(context.transaction, &context.session.schemas(), name).await?.into_iter();
    match types {
        Some(types) => Ok(named.find(|function| function.takes(types))),
        None => named.at_most_one().map_err(|_| {
            Error::new(
                SqlState::AMBIGUOUS_FUNCTION,
                format!("several functions are named {name}; give the parameters' types"),
            )
        }),
    }
}

pub(super) fn missing(Signature { name, types }: &Signature) -> Error {
    let types = types.as_ref().map(|types| format!("({})", types.iter().map(|it| it.short_name()).join(", ")));
    Error::new(SqlState::UNDEFINED_FUNCTION, format!("function {name}{} does not exist", types.unwrap_or_default()))
}

fn already_exists(function: &Function) -> Error {
    Error::new(SqlState::DUPLICATE_FUNCTION, format!("function {} already exists", function.full_name()))
}

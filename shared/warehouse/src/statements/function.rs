//! CREATE, ALTER and DROP of functions and procedures.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{
    Error, Function, FunctionKind, Object, Power, Privilege, Result, Scope, SqlState, TEMP_SCHEMA, Transaction, View,
};
use mayfly_dialect::{CreateFunction, FunctionStatement, Relations, Signature, TableName, check_function, plpgsql};

use super::{Action, Context, procedure};
use crate::access::require_usage;
use crate::dependents::{allow, drop_all, spare_policies};
use crate::{Session, functions};

pub(super) async fn function(context: &mut Context<'_>, statement: &FunctionStatement) -> Result<Action> {
    match statement {
        FunctionStatement::Create(statement) => create(context, statement).await,
        FunctionStatement::Rename(signature, name) => {
            let function = find(context, signature).await?.ok_or_else(|| missing(signature))?;
            check_no_model(&function)?;
            let renamed = Function { name: name.clone(), ..Arc::unwrap_or_clone(function) };
            if let Some(other) = rival(context.transaction, &renamed).await? {
                return Err(already_exists(&other));
            }
            context.transaction.put_function(renamed).await?;
            Ok(Action::Commit(altered(signature)))
        }
        FunctionStatement::Owner(signature, owner) => {
            let function = find(context, signature).await?.ok_or_else(|| missing(signature))?;
            let (owner, model) = (context.id_of(owner).await?, function.model());
            let given = match model.map(|model| TableName::within(&function.schema, &model.name)) {
                Some(model) => super::model::functions_of(context, &model).await?,
                None => vec![function],
            };
            for function in given {
                context.transaction.put_function(Function { owner, ..Arc::unwrap_or_clone(function) }).await?;
            }
            Ok(Action::Commit(altered(signature)))
        }
        FunctionStatement::Drop { functions, if_exists, cascade } => {
            let mut doomed = Vec::new();
            for signature in functions {
                match find(context, signature).await? {
                    None if !if_exists => return Err(missing(signature)),
                    found => doomed.extend(found),
                }
            }
            doomed.iter().try_for_each(|function| check_no_model(function))?;
            drop_functions(context.transaction, &doomed, *cascade).await?;
            Ok(Action::Commit(if functions.iter().any(|it| it.is_procedure) {
                "DROP PROCEDURE"
            } else {
                "DROP FUNCTION"
            }))
        }
        FunctionStatement::ShowProcedure(signature) => {
            Ok(procedure::show(&*find(context, signature).await?.ok_or_else(|| missing(signature))?))
        }
    }
}

fn altered(signature: &Signature) -> &'static str {
    if signature.is_procedure { "ALTER PROCEDURE" } else { "ALTER FUNCTION" }
}

fn check_no_model(function: &Function) -> Result<()> {
    let Some(model) = function.model() else { return Ok(()) };
    let message = format!("{} belongs to model \"{}\"; use DROP MODEL", function.subject(), model.name);
    Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message))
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
    let CreateFunction { name, or_replace, parameters, returns, volatility, body, mut kind } = statement.clone();
    let (schema, _) = context.place_for_new(&name).await?;
    let (power, tag) = match &mut kind {
        FunctionKind::Procedure(procedure) => {
            // Its caller must have no say in what its names mean.
            if procedure.is_definer && procedure.settings.iter().all(|(name, _)| name != "search_path") {
                procedure.settings.push(("search_path".into(), context.session.setting("search_path")?));
            }
            procedure.settings.iter().try_for_each(|(name, value)| Session::default().set(name, value))?;
            (Power::CreateOrReplaceProcedure, "CREATE PROCEDURE")
        }
        FunctionKind::Lambda(lambda) => {
            context.access(&lambda.authority, Privilege::ExternalFunction).await?;
            (Power::CreateOrReplaceExternalFunction, "CREATE FUNCTION")
        }
        _ => (Power::CreateOrReplaceFunction, "CREATE FUNCTION"),
    };
    let (id, owner, settings) =
        (context.transaction.new_id(&schema), context.session.user_id(), context.session.settings_for_view());
    let mut function =
        Function { id, schema, name: name.name, owner, parameters, returns, volatility, body, settings, kind };
    // It is stored before it is checked, so that the check meets it if it would call itself.
    match rival(context.transaction, &function).await?.filter(|_| or_replace) {
        Some(old) => {
            let owner = context.transaction.present().title_of_function(&old).await?.owner;
            context.require_owner(owner, old.subject())?;
            check_no_model(&old)?;
            let has_views = !context.transaction.dependents(old.id).await?.is_empty();
            let oid = |it: &Function| it.returns.map(|declared| declared.sql_type.oid());
            if oid(&old) != oid(&function) || has_views && old.returns != returns {
                let message = format!("cannot change the type that {} returns; drop it first", old.full_name());
                return Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message));
            }
            (function.id, function.owner) = (old.id, old.owner);
            context.transaction.put_function(function.clone()).await?;
        }
        None => add(context, &function, power).await?,
    }
    if function.procedure().is_some() {
        plpgsql::compile(&function)?;
    } else {
        let (mut relations, name) = (Relations::new(), TableName::within(&function.schema, &function.name));
        relations.functions = context.functions(&[name]).await?;
        check_function(&function, &relations)?;
    }
    Ok(Action::Commit(tag))
}

/// Stores a new one. `power` lets the user do so in any schema.
pub(super) async fn add(context: &mut Context<'_>, function: &Function, power: Power) -> Result<()> {
    if function.schema == TEMP_SCHEMA {
        return Err(Error::unsupported("a temporary function"));
    } else if let Some(old) = rival(context.transaction, function).await? {
        return Err(already_exists(&old));
    }
    context.require_create(&function.schema, power).await?;
    let scope = if function.procedure().is_some() { Scope::NewProcedures } else { Scope::NewFunctions };
    context.grant_defaults(function.id, &function.schema, scope(function.owner)).await?;
    context.transaction.put_function(function.clone()).await
}

/// The stored function that has the same name and parameters.
async fn rival(transaction: &mut Transaction, function: &Function) -> Result<Option<Arc<Function>>> {
    let overloads = transaction.overloads(&function.schema, &function.name).await?;
    Ok(overloads.into_iter().find(|other| other.takes(&function.parameter_types())))
}

pub(crate) async fn find(
    context: &mut Context<'_>,
    Signature { name, types, is_procedure }: &Signature,
) -> Result<Option<Arc<Function>>> {
    require_usage(context.transaction, &context.who, name.schema.as_deref()).await?;
    let named = functions::named(context.transaction, &context.session.schemas(), name).await?.into_iter();
    let mut named = named.filter(|function| function.procedure().is_some() == *is_procedure);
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

pub(super) fn missing(Signature { name, types, is_procedure }: &Signature) -> Error {
    let types = types.as_ref().map(|types| format!("({})", types.iter().map(|it| it.short_name()).join(", ")));
    let noun = if *is_procedure { "procedure" } else { "function" };
    Error::new(SqlState::UNDEFINED_FUNCTION, format!("{noun} {name}{} does not exist", types.unwrap_or_default()))
}

fn already_exists(function: &Function) -> Error {
    Error::new(SqlState::DUPLICATE_FUNCTION, format!("{} already exists", function.subject()))
}

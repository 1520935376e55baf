//! CREATE, SHOW and DROP MODEL. In the catalog a model is its functions.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::{
    DeclaredType, Error, Function, FunctionKind, Model, Power, Privilege, Result, SqlState, SqlType, Volatility,
};
use mayfly_dialect::{CreateModel, Models, Statement, TableName, in_quotes, is_feature, plan_query};

use super::function::{add, drop_functions};
use super::{Action, Context, TEXT};
use crate::access::require_usage;
use crate::pipeline::{Destination, Pipeline};
use crate::system::plain_name;
use crate::training::Training;

const MAX_FEATURES: usize = 256;

pub(super) async fn models(context: &mut Context<'_>, statement: &Models) -> Result<Action> {
    match statement {
        Models::Create(model) => create(context, model).await,
        Models::Show(Some(name)) => show(context, name).await,
        Models::Show(None) => {
            context.query("SELECT schema_name AS \"Schema Name\", model_name AS \"Model Name\" FROM pg_catalog.svv_ml_model_info ORDER BY 1, 2").await
        }
        Models::Drop { name, if_exists, cascade } => {
            let functions = functions_of(context, name).await?;
            if functions.is_empty() && !if_exists {
                return Err(missing(name));
            }
            drop_functions(context.transaction, &functions, *cascade).await.map(|()| Action::Commit("DROP MODEL"))
        }
    }
}

/// The one that predicts comes first. There are none if there is no such model.
pub(crate) async fn functions_of(context: &mut Context<'_>, name: &TableName) -> Result<Vec<Arc<Function>>> {
    require_usage(context.transaction, &context.who, name.schema.as_deref()).await?;
    for schema in name.schema.clone().map_or_else(|| context.session.schemas(), |schema| vec![schema]) {
        let mut functions = context.transaction.untraced().functions(Some(&schema)).await?;
        functions.retain(|it| it.model().is_some_and(|model| model.name == name.name));
        if !functions.is_empty() {
            functions.sort_by_key(|it| it.model().map(|model| model.gives_probabilities));
            return Ok(functions);
        }
    }
    Ok(Vec::new())
}

pub(super) fn missing(name: &TableName) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("model \"{name}\" does not exist; SHOW MODEL ALL lists them"))
}

async fn create(context: &mut Context<'_>, model: &CreateModel) -> Result<Action> {
    let (schema, _) = context.place_for_new(&model.name).await?;
    let invalid = |message: String| Err(Error::new(SqlState::INVALID_OBJECT_DEFINITION, message));
    if !functions_of(context, &TableName::within(&schema, &model.name.name)).await?.is_empty() {
        return Err(Error::new(SqlState::DUPLICATE_OBJECT, format!("model \"{}\" already exists", model.name)));
    } else if model.function.schema.as_ref().is_some_and(|other| *other != schema) {
        return invalid(format!("the function of a model belongs in the model's schema, \"{schema}\""));
    }
    let all = format!("SELECT * FROM ({}) AS examples", model.sql);
    let columns = planned(context, &all).await?.columns;
    let Ok(target) = columns.iter().positions(|column| column.name == model.target).exactly_one() else {
        return invalid(format!("the model's rows must have exactly one column \"{}\", its TARGET", model.target));
    };
    if let Some(column) = columns.iter().find(|column| !is_feature(column.sql_type)) {
        return Err(Error::unsupported(format!("column \"{}\" of type {} in a model", column.name, column.sql_type)));
    } else if !(2..=MAX_FEATURES + 1).contains(&columns.len()) {
        return invalid(format!("a model needs from 1 to {MAX_FEATURES} columns beside its TARGET"));
    }

    let limit = (model.max_cells / columns.len() as u64).min(i32::MAX as u64);
    let sample = planned(
        context,
        &format!("{all} WHERE {} IS NOT NULL ORDER BY random() LIMIT {limit}", in_quotes(&model.target)),
    )
    .await?;
    let features = columns.iter().enumerate().filter(|(at, _)| *at != target).map(|(_, column)| {
        let sql_type =
            if let SqlType::Char(_) | SqlType::Varchar(_) = column.sql_type { TEXT } else { column.sql_type };
        let has_size = !matches!(sql_type, SqlType::Varchar(_) | SqlType::Decimal { .. });
        (Some(column.name.clone()), DeclaredType { sql_type, has_size })
    });
    let (parameters, mut functions) = (features.collect_vec(), Vec::new());
    for (suffix, sql_type) in [("", columns[target].sql_type), ("_prob", SqlType::Super)] {
        let facts = vec![("Query".into(), model.sql.clone()), ("Target Column".into(), model.target.clone())];
        let (created, gives_probabilities) = (context.warehouse.now(), !suffix.is_empty());
        let function = Function {
            id: context.transaction.new_id(&schema),
            schema: schema.clone(),
            name: format!("{}{suffix}", model.function.name),
            owner: context.who.id(),
            parameters: parameters.clone(),
            returns: Some(DeclaredType { sql_type, has_size: true }),
            volatility: Volatility::Immutable,
            body: String::new(),
            settings: Default::default(),
            kind: FunctionKind::Model(Model {
                name: model.name.name.clone(),
                created,
                gives_probabilities,
                facts,
                learnt: Default::default(),
            }),
        };
        add(context, &function, Power::CreateOrReplaceFunction).await?;
        functions.push(function);
    }
    let training =
        Training { functions, columns, target, limit, recipe: model.recipe.clone(), max_seconds: model.max_seconds };
    Ok(Action::Run(Pipeline {
        source: context.source(&sample.plan).await?,
        destination: Destination::Model(Box::new(training)),
    }))
}

async fn planned(context: &mut Context<'_>, sql: &str) -> Result<mayfly_dialect::Planned> {
    let Statement::Query(query) = context.session.parse(sql)? else {
        return Err(Error::internal("a model has no query"));
    };
    plan_query(&query, &context.relations(&query).await?, &context.engine.state)
}

async fn show(context: &mut Context<'_>, name: &TableName) -> Result<Action> {
    let functions = functions_of(context, name).await?;
    let (function, model) = functions.first().and_then(|it| Some((it, it.model()?))).ok_or_else(|| missing(name))?;
    let title = context.transaction.present().title_of_function(function).await?;
    context.allow(title.allows(&context.who, Privilege::Execute), format!("model \"{name}\""), Privilege::Execute)?;
    let head = [
        ("Model Name", model.name.clone()),
        ("Schema Name", function.schema.clone()),
        ("Owner", crate::access::principal(context.transaction, title.owner).await?.user.name.clone()),
        ("Creation Time", model.created.format("%F %T").to_string()),
        ("Model State", "READY".into()),
    ];
    let tail = [
        ("Function Name", function.name.clone()),
        ("Function Parameters", function.parameters.iter().filter_map(|(name, _)| name.as_ref()).join(" ")),
        ("Function Parameter Types", function.parameter_types().into_iter().map(plain_name).join(", ")),
    ];
    let all = head.into_iter().chain(model.facts.iter().map(|(key, value)| (key.as_str(), value.clone()))).chain(tail);
    Ok(Action::table(
        "SHOW",
        [("Key", TEXT), ("Value", TEXT)],
        all.map(|(key, value)| vec![Some(key.into()), Some(value)]).collect(),
    ))
}

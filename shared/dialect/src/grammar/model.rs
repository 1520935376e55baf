//! CREATE, SHOW and DROP MODEL.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use mayfly_catalog::{Authority, Error, Result};
use mayfly_models::{Boosting, Metric, Problem, Recipe};

use super::Query;
use super::tokens::stored_since;
use super::words::Words;
use crate::{IntoSql, TableName, authority};

/// Redshift's defaults.
const MAX_CELLS: u64 = 1_000_000;
const MAX_RUNTIME_SECONDS: u64 = 5400;

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Models {
    Create(Box<CreateModel>),
    /// No name is ALL.
    Show(Option<TableName>),
    Drop {
        name: TableName,
        if_exists: bool,
        cascade: bool,
    },
}

#[derive(Debug, Clone)]
pub struct CreateModel {
    pub name: TableName,
    /// A SELECT.
    pub sql: String,
    pub target: String,
    pub function: TableName,
    pub recipe: Recipe,
    pub max_cells: u64,
    pub max_seconds: u64,
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Models>> {
    Ok(Some(if parser.eat("CREATE MODEL") {
        Models::Create(Box::new(create(parser)?))
    } else if parser.eat("SHOW MODEL") {
        Models::Show((!parser.eat("ALL")).then(|| parser.table_name()).transpose()?)
    } else if parser.eat("DROP MODEL") {
        Models::Drop { if_exists: parser.eat("IF EXISTS"), name: parser.table_name()?, cascade: parser.cascade() }
    } else {
        return Ok(None);
    }))
}

fn create(parser: &mut Parser) -> Result<CreateModel> {
    let name = parser.table_name()?;
    let is_brought = |parser: &Parser| matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_));
    if !parser.eat("FROM") || is_brought(parser) {
        return Err(Error::unsupported("a model that is trained elsewhere, as in SageMaker,"));
    }
    let (start, is_query) = (parser.index(), parser.sees_query());
    if is_query { Query::parse(parser).map(drop) } else { parser.table_name().map(drop) }?;
    let source = stored_since(parser, start, "a model's query")?;
    let mut model = CreateModel {
        function: name.clone(),
        name,
        sql: if is_query { source } else { format!("SELECT * FROM {source}") },
        target: String::new(),
        recipe: Recipe { tries_linear: true, tries_trees: true, ..Recipe::default() },
        max_cells: MAX_CELLS,
        max_seconds: MAX_RUNTIME_SECONDS,
    };
    let mut has_function = false;
    loop {
        if parser.eat("TARGET") {
            model.target = parser.name()?;
        } else if parser.eat("FUNCTION") {
            (model.function, has_function) = (parser.table_name()?, true);
        } else if parser.eat("SETTINGS") {
            parser.bracketed(|parser| setting(parser, &mut model))?;
        } else if !guidance(parser, &mut model.recipe)? {
            return match (model.target.is_empty(), has_function) {
                (true, _) => parser.unexpected("TARGET"),
                (_, false) => parser.unexpected("FUNCTION"),
                _ => Ok(model),
            };
        }
    }
}

/// Reads one clause, if it is of this kind.
fn guidance(parser: &mut Parser, recipe: &mut Recipe) -> Result<bool> {
    if parser.eat("IAM_ROLE") {
        // Nothing leaves the warehouse, so no role is assumed.
        authority::option(parser, "IAM_ROLE", &mut Authority::default())?;
    } else if parser.eat("AUTO OFF") {
        recipe.boosting.get_or_insert_default();
    } else if parser.eat("MODEL_TYPE") {
        (recipe.tries_linear, recipe.tries_trees) = match choice(parser)?.as_str() {
            "linear_learner" => (true, false),
            "xgboost" => (false, true),
            other => return Err(Error::unsupported(format!("MODEL_TYPE {}", other.to_uppercase()))),
        };
    } else if parser.eat("PROBLEM_TYPE") {
        recipe.problem = Some(match choice(parser)?.as_str() {
            "regression" => Problem::Regression,
            "binary_classification" => Problem::Binary,
            "multiclass_classification" => Problem::Multiclass,
            other => return Err(Error::unsupported(format!("PROBLEM_TYPE {}", other.to_uppercase()))),
        });
    } else if parser.eat("OBJECTIVE") {
        match choice(parser)?.as_str() {
            "mse" | "reg:squarederror" => {
                (recipe.problem, recipe.objective) = (Some(Problem::Regression), Some(Metric::Mse))
            }
            "binary:logistic" => recipe.problem = Some(Problem::Binary),
            "multi:softmax" => recipe.problem = Some(Problem::Multiclass),
            other => {
                let named = [Metric::Accuracy, Metric::F1, Metric::F1Macro, Metric::Auc]
                    .into_iter()
                    .find(|it| it.name() == other);
                recipe.objective = Some(named.ok_or_else(|| Error::unsupported(format!("OBJECTIVE '{other:.40}'")))?);
            }
        }
    } else if parser.eat("PREPROCESSORS") {
        if choice(parser)? != "none" {
            return Err(Error::unsupported("PREPROCESSORS other than 'none'"));
        }
    } else if parser.eat("HYPERPARAMETERS DEFAULT") {
        let boosting: &mut Boosting = recipe.boosting.get_or_insert_default();
        let mut set = |parser: &mut Parser| match (parser.name()?, parser.string()?) {
            // The target's values say that.
            (name, _) if name == "num_class" => Ok(()),
            (name, value) => boosting.set(&name, &value),
        };
        parser.eat("EXCEPT").then(|| parser.bracketed(&mut set)).transpose()?;
        recipe.tries_linear &= !recipe.tries_trees;
    } else {
        return Ok(parser.eat("AUTO ON"));
    }
    Ok(true)
}

/// A word or a string, perhaps in brackets.
fn choice(parser: &mut Parser) -> Result<String> {
    let is_bracketed = parser.consume_token(&Token::LParen);
    let choice = parser.string().or_else(|_| parser.name())?.to_ascii_lowercase();
    is_bracketed.then(|| parser.expect_token(&Token::RParen).sql()).transpose().map(|_| choice)
}

fn setting(parser: &mut Parser, model: &mut CreateModel) -> Result<()> {
    match parser.name()?.as_str() {
        "max_cells" => model.max_cells = parser.parse_literal_uint().sql()?,
        "max_runtime" => model.max_seconds = parser.parse_literal_uint().sql()?,
        // They concern the copy of the rows that Redshift gives to SageMaker.
        "s3_bucket" | "s3_garbage_collect" | "kms_key_id" | "tags" => _ = choice(parser)?,
        other => return Err(Error::unsupported(format!("the setting {} of a model", other.to_uppercase()))),
    }
    Ok(())
}

//! TUNE TABLE, the budget for tuning, and whether a consumer reports its use of a datashare.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::Result;

use super::share::flag;
use super::tokens::is_word;
use super::words::Words;
use super::workgroup::dollars;
use crate::{TableName, check_database};

#[derive(Debug, Clone, strum::IntoStaticStr, strum::VariantNames)]
pub enum Tuning {
    /// Sets the keys that are AUTO, which stay so.
    Table {
        name: TableName,
        sort_key: Vec<String>,
        distribution_key: Option<String>,
    },
    /// `None` is the default.
    SetBudget(Option<f64>),
    ShowBudget,
    ReportShapes(String, bool),
}

pub(super) fn parse(parser: &mut Parser) -> Result<Option<Tuning>> {
    let sets = |word| parser.sees("ALTER DATABASE") && is_word(&parser.peek_nth_token_ref(4).token, word);
    Ok(Some(if sets("tuning") {
        parser.require("ALTER DATABASE")?;
        check_database(&parser.name()?)?;
        parser.require("SET TUNING BUDGET")?;
        Tuning::SetBudget((!parser.eat("DEFAULT")).then(|| dollars(parser)).transpose()?)
    } else if sets("shapes") {
        parser.require("ALTER DATABASE")?;
        let name = parser.name()?;
        parser.require("SET SHAPES")?;
        Tuning::ReportShapes(name, flag(parser)?)
    } else if parser.eat("SHOW TUNING BUDGET") {
        Tuning::ShowBudget
    } else if parser.eat("TUNE TABLE") {
        let name = parser.table_name()?;
        let sort_key = if parser.eat("SORTKEY") { parser.bracketed(Words::name)? } else { Vec::new() };
        let distribution_key = parser.eat("DISTKEY").then(|| parser.name()).transpose()?;
        if sort_key.is_empty() && distribution_key.is_none() {
            return parser.unexpected("SORTKEY or DISTKEY");
        }
        Tuning::Table { name, sort_key, distribution_key }
    } else {
        return Ok(None);
    }))
}

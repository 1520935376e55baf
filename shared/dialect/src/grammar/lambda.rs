//! The clauses of CREATE EXTERNAL FUNCTION.

use datafusion::sql::sqlparser::parser::Parser;
use mayfly_catalog::{Authority, Error, Lambda, Result};

use super::function::invalid;
use super::words::Words;
use crate::{IntoSql, authority};

/// Redshift's defaults, which are also the most for a batch.
const RETRY_MS: u64 = 20_000;
const BATCH_ROWS: u64 = i32::MAX as u64;
const BATCH_KB: u64 = 5 << 10;
const MAX_NAME_BYTES: usize = 256;

pub(super) fn clauses(parser: &mut Parser) -> Result<Lambda> {
    parser.refuse("CREATE EXTERNAL FUNCTION with ", &["SAGEMAKER"])?;
    parser.require("LAMBDA")?;
    let (name, authority) = (parser.string()?, Authority::default());
    // It becomes a part of a URL.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_:$".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(invalid("LAMBDA takes a function's name or its ARN"));
    }
    let mut lambda =
        Lambda { name, authority, retry_ms: RETRY_MS, batch_rows: BATCH_ROWS, batch_bytes: BATCH_KB << 10 };
    let within = |value: u64, most: u64, what: &str| -> Result<u64, Error> {
        if (1..=most).contains(&value) { Ok(value) } else { Err(invalid(format!("{what} must be from 1 to {most}"))) }
    };
    loop {
        if parser.eat("IAM_ROLE") {
            authority::option(parser, "IAM_ROLE", &mut lambda.authority)?;
        } else if parser.eat("RETRY_TIMEOUT") {
            lambda.retry_ms = parser.parse_literal_uint().sql()?;
        } else if parser.eat("MAX_BATCH_ROWS") {
            lambda.batch_rows = within(parser.parse_literal_uint().sql()?, BATCH_ROWS, "MAX_BATCH_ROWS")?;
        } else if parser.eat("MAX_BATCH_SIZE") {
            let count = parser.parse_literal_uint().sql()?;
            let unit = if !parser.eat("KB") && parser.eat("MB") { 1 << 10 } else { 1 };
            lambda.batch_bytes = within(count.saturating_mul(unit), BATCH_KB, "MAX_BATCH_SIZE, in KB,")? << 10;
        } else {
            return Ok(lambda);
        }
    }
}

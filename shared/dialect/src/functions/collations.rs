//! The functions that set and tell a collation.

use mayfly_catalog::{Error, Result};

use super::kernel::Kernel;
use super::strings::lower;
use super::{Call, Function};
use crate::rules::Typed;
use crate::rules::collation::Collation;
use crate::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["collate"], collate).doc(
        "COLLATE(text, 'case_sensitive')\nCOLLATE(text, 'case_insensitive')",
        "The same text, compared with or without regard to case from here on. `'cs'` and `'ci'` will do too.",
    ),
    Function::rewrite(&["collation"], |call| {
        let [value] = call.takes(&[TEXT])?.exactly()?;
        Ok(Typed::text(if value.ignores_case() { INSENSITIVE.name } else { SENSITIVE.name }))
    })
    .doc("COLLATION(text)", "`case_sensitive` or `case_insensitive`."),
    Function::rewrite(&["db_collation"], |call| call.exactly().map(|[]| Typed::text(SENSITIVE.name)))
        .doc("DB_COLLATION()", "The collation of columns that name none: `case_sensitive`."),
    Function::hidden(SENSITIVE),
    Function::hidden(INSENSITIVE),
    Function::hidden(FOLD_CASE),
];

pub(crate) const FOLD_CASE: Kernel = Kernel::new("fold_case", lower);

/// These change no value. They keep GROUP BY and ORDER BY from taking `COLLATE(c, ...)` for `c`.
const SENSITIVE: Kernel = Kernel::new("case_sensitive", |args| args.column(0));
const INSENSITIVE: Kernel = Kernel::new("case_insensitive", |args| args.column(0));

fn collate(call: Call) -> Result<Typed> {
    let [value, name] = call.takes(&[TEXT; 2])?.exactly()?;
    let (kernel, collation) = match name.constant_text().map(str::to_ascii_lowercase).as_deref() {
        Some("case_sensitive" | "cs") => (SENSITIVE, Collation::Sensitive),
        Some("case_insensitive" | "ci") => (INSENSITIVE, Collation::Insensitive),
        _ => return Err(Error::unsupported("a collation but the constants 'case_sensitive' and 'case_insensitive'")),
    };
    if value.collation == collation {
        return Ok(value);
    }
    Ok(value.with_expr(kernel.apply([value.clone()], value.sql_type).expr).collated(collation))
}

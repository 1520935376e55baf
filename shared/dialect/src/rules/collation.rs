//! Whether text compares with regard to case. A column says so, or COLLATE does, and computed text inherits it.

use itertools::Itertools;
use mayfly_catalog::{Column, Error, Result, SqlState};

use super::Typed;
use crate::functions::collations::FOLD_CASE;
use crate::types::Family;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Collation {
    /// Of constants, and of all that comes from no text column. It yields to the others, and alone it heeds case.
    Neutral,
    Sensitive,
    Insensitive,
}

impl Collation {
    pub(crate) fn of(column: &Column) -> Self {
        match column.sql_type.is_text() {
            true if column.case_insensitive => Self::Insensitive,
            true => Self::Sensitive,
            false => Self::Neutral,
        }
    }

    /// Of values that meet in one comparison, call or column.
    pub(crate) fn shared<'a>(values: impl IntoIterator<Item = &'a Typed>) -> Result<Self> {
        let stated = values.into_iter().map(|value| value.collation).filter(|collation| *collation != Self::Neutral);
        let only = stated.dedup().at_most_one().map_err(|_| {
            let message = "case-sensitive and case-insensitive text cannot be mixed; \
                           change one with COLLATE(text, 'case_sensitive') or COLLATE(text, 'case_insensitive')";
            Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        })?;
        Ok(only.unwrap_or(Self::Neutral))
    }
}

impl Typed {
    pub(crate) fn ignores_case(&self) -> bool {
        self.collation == Collation::Insensitive
    }

    /// Only text takes one.
    pub(crate) fn collated(self, collation: Collation) -> Self {
        Self { collation: if self.sql_type.is_text() { collation } else { Collation::Neutral }, ..self }
    }

    /// The text in which to search: in lower case if case is to be ignored. Every character keeps its position.
    pub(crate) fn folded(self) -> Self {
        if !self.ignores_case() {
            return self;
        }
        let (sql_type, blanks) = (self.sql_type, self.blanks);
        Self { blanks, ..FOLD_CASE.apply([self], sql_type) }
    }
}

/// Gives each of the values the collation that they share.
pub(crate) fn alike<const N: usize>(values: [Typed; N]) -> Result<[Typed; N]> {
    let collation = Collation::shared(&values)?;
    Ok(values.map(|value| value.collated(collation)))
}

//! Which of several functions of one name a call means, and what its values become on their way in and out.

use std::sync::Arc;

use itertools::Itertools;
use mayfly_catalog::SqlType::{self, *};
use mayfly_catalog::{DeclaredType, Error, Function, Result, SqlState};

use super::Typed;
use super::coerce::wider;
use crate::types::{Family, MAX_PRECISION};

/// The one whose parameters are nearest to the arguments. `candidates` are in the order of the search path.
pub(crate) fn choose<'f>(candidates: &'f [Arc<Function>], args: &[Typed]) -> Result<Option<&'f Arc<Function>>> {
    let total = |function: &Function| {
        let types = Some(function.parameter_types()).filter(|types| types.len() == args.len())?;
        args.iter().zip(types).map(|(arg, wanted)| distance(arg, wanted)).sum::<Option<usize>>()
    };
    let nearest =
        candidates.iter().filter(|function| total(function).is_some()).min_set_by_key(|function| total(function));
    let Some(first) = nearest.first() else { return Ok(None) };
    match nearest.iter().find(|other| !other.takes(&first.parameter_types())) {
        None => Ok(Some(first)),
        Some(other) => {
            let message =
                format!("the call could mean {} or {}; cast its arguments", first.full_name(), other.full_name());
            Err(Error::new(SqlState::AMBIGUOUS_FUNCTION, message))
        }
    }
}

impl Typed {
    /// Converts an argument or a result as INSERT would. `what` names it in a message.
    pub(crate) fn declared(self, what: &str, DeclaredType { sql_type, has_size }: DeclaredType) -> Result<Self> {
        const PLACES_OF_A_FLOAT: u8 = 15;
        let value = self.beside(sql_type)?;
        let collation = value.collation;
        let converted = match (has_size, sql_type, value.sql_type.digits()) {
            (false, Decimal { .. }, None) if value.is_untyped() => value.coerce(sql_type),
            (false, Decimal { .. }, Some((precision, scale))) => value.coerce(Decimal { precision, scale }),
            (false, Decimal { .. }, None) => {
                value.assign(what, Decimal { precision: MAX_PRECISION, scale: PLACES_OF_A_FLOAT })
            }
            (false, ..) => value.assign(what, Varchar(crate::types::MAX_VARCHAR)),
            _ => value.assign(what, sql_type),
        };
        Ok(converted?.collated(collation))
    }
}

/// As in Postgres, the widest type of a family is the one to turn to. `None` if the argument cannot have the type.
fn distance(arg: &Typed, wanted: SqlType) -> Option<usize> {
    let (own, is_widest) = (arg.sql_type, matches!(wanted, Double | Varchar(_) | TimestampTz));
    Some(match wider(own, wanted) {
        _ if !arg.can_become(wanted) => return None,
        _ if arg.is_untyped() => usize::from(!wanted.is_text()) * 2 + usize::from(!is_widest),
        _ if own.oid() == wanted.oid() => 0,
        Some(common) if common.oid() == wanted.oid() => match wanted {
            _ if is_widest => 1,
            Decimal { .. } => 4,
            BigInt => 3,
            _ => 2,
        },
        Some(_) => 100,
        None if wanted.is_text() => 10_000,
        None => 20_000,
    })
}

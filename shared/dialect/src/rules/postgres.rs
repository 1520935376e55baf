//! Conversions from and to the types of Postgres's catalog.

use mayfly_catalog::SqlType::{self, Integer, Postgres};
use mayfly_catalog::{Error, Member, PgType, Result, SqlState};

use super::coerce::unify;
use super::{Origin, Typed};
use crate::functions::postgres_arrays::{BUILD, READ};
use crate::functions::references::{NAME_OF, OID_OF};
use crate::types::{Family, TEXT};

/// `None` if neither type is Postgres's. Only a cast makes a reference, because that needs the catalog.
pub(crate) fn can_become(value: &Typed, target: SqlType) -> Option<bool> {
    Some(match (value.sql_type, target) {
        (Postgres(_), _) if target == value.sql_type || target.is_text() => true,
        (Postgres(PgType::Reference(_)), _) => target.is_integer(),
        (Postgres(from), Postgres(to)) => from.member().is_some() && to.member().is_some(),
        (Postgres(_), _) => false,
        (from, Postgres(to)) => value.origin == Origin::Null || from.is_text() && to.member().is_some(),
        _ => return None,
    })
}

/// Takes a value to `target` if that is Postgres's, and otherwise to a type of ours that converts to it.
pub(crate) fn convert(value: Typed, target: SqlType) -> Result<Typed> {
    if can_become(&value, target) != Some(true) {
        let message = format!("cannot convert type {} to {target} without a cast", value.type_name());
        return Err(Error::new(SqlState::CANNOT_COERCE, message));
    }
    Ok(match (value.sql_type, target) {
        (Postgres(PgType::Reference(_)), _) if target.is_text() => NAME_OF.apply([value], TEXT),
        (Postgres(PgType::Reference(_)), _) => OID_OF.apply([value], Integer),
        (from, Postgres(_)) => {
            READ.apply([value, Typed::text(target.to_string()), Typed::text(from.to_string())], target)
        }
        _ => Typed::new(value.expr, TEXT),
    })
}

/// The type that a reference and an integer, or two kinds of array, have in common.
pub(crate) fn wider(left: SqlType, right: SqlType) -> Option<SqlType> {
    match (left, right) {
        (Postgres(PgType::Reference(_)), other) | (other, Postgres(PgType::Reference(_))) if other.is_integer() => {
            super::coerce::wider(other, Integer)
        }
        (Postgres(left), Postgres(right)) => {
            Member::of(super::coerce::wider(left.member()?.sql_type(), right.member()?.sql_type())?).map(Member::array)
        }
        _ => None,
    }
}

/// `ARRAY[a, b]`.
pub(crate) fn array_of(items: Vec<Typed>) -> Result<Typed> {
    let items: Vec<Typed> = items.into_iter().map(as_member).collect::<Result<_>>()?;
    let items = unify(items, "ARRAY")?;
    let member = items.first().map_or(Ok(Member::Text), |item| member_of(item.sql_type))?;
    // A kernel needs an argument, even for no items.
    Ok(BUILD.apply([Typed::integer(0)].into_iter().chain(items), member.array()))
}

/// A reference is gathered as its name.
pub(crate) fn as_member(value: Typed) -> Result<Typed> {
    if matches!(value.sql_type, Postgres(PgType::Reference(_))) { value.into_text() } else { Ok(value) }
}

pub(crate) fn member_of(sql_type: SqlType) -> Result<Member> {
    Member::of(sql_type).ok_or_else(|| Error::unsupported(format!("a Postgres array of type {sql_type}")))
}

impl Typed {
    /// What it holds, if it is one of Postgres's arrays or vectors.
    pub(crate) fn member(&self) -> Option<Member> {
        if let Postgres(pg_type) = self.sql_type { pg_type.member() } else { None }
    }

    /// The subscript of an array's or a vector's first member.
    pub(crate) fn first_subscript(&self) -> Self {
        Self::integer((!matches!(self.sql_type, Postgres(PgType::Vector(_)))).into())
    }
}

//! The types that Postgres's catalog and its clients' queries have, and no table's column can. All are held as text.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SqlType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PgType {
    /// An OID that prints as its object's name, such as `regclass`.
    Reference(Referent),
    /// `{1,2}`, of one dimension. Subscripts start at 1.
    Array(Member),
    /// `1 2`. Subscripts start at 0.
    Vector(Member),
    /// `(7,1)`: a member `x` of an array, and its place `n`.
    Numbered(Member),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Referent {
    Relation,
    Type,
    Function,
    Schema,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Member {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Text,
}

/// Each type's name, its name in `pg_type`, and its OID.
#[rustfmt::skip]
const NAMED: &[(PgType, &str, &str, u32)] = &[
    (PgType::Reference(Referent::Relation), "regclass", "regclass", 2205),
    (PgType::Reference(Referent::Type), "regtype", "regtype", 2206),
    (PgType::Reference(Referent::Function), "regproc", "regproc", 24),
    (PgType::Reference(Referent::Schema), "regnamespace", "regnamespace", 4089),
    (PgType::Reference(Referent::User), "regrole", "regrole", 4096),
    (PgType::Array(Member::Boolean), "boolean[]", "_bool", 1000),
    (PgType::Array(Member::SmallInt), "smallint[]", "_int2", 1005),
    (PgType::Array(Member::Integer), "integer[]", "_int4", 1007),
    (PgType::Array(Member::BigInt), "bigint[]", "_int8", 1016),
    (PgType::Array(Member::Text), "text[]", "_text", 1009),
    (PgType::Vector(Member::SmallInt), "int2vector", "int2vector", 22),
    (PgType::Vector(Member::Integer), "oidvector", "oidvector", 30),
    (PgType::Numbered(Member::Text), "record", "record", 2249),
];

impl PgType {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMED.iter().map(|(pg_type, ..)| *pg_type)
    }

    /// By either of its names.
    pub fn named(name: &str) -> Option<Self> {
        NAMED.iter().find(|(_, long, short, _)| [*long, *short].contains(&name)).map(|(pg_type, ..)| *pg_type)
    }

    pub fn short_name(self) -> &'static str {
        self.entry().2
    }

    pub fn oid(self) -> u32 {
        self.entry().3
    }

    /// What an array or a vector holds.
    pub fn member(self) -> Option<Member> {
        if let Self::Array(member) | Self::Vector(member) = self { Some(member) } else { None }
    }

    fn entry(self) -> &'static (Self, &'static str, &'static str, u32) {
        NAMED.iter().find(|(pg_type, ..)| *pg_type == self).unwrap_or(&NAMED[NAMED.len() - 1])
    }
}

impl Member {
    pub fn of(sql_type: SqlType) -> Option<Self> {
        Some(match sql_type {
            SqlType::Boolean => Self::Boolean,
            SqlType::SmallInt => Self::SmallInt,
            SqlType::Integer => Self::Integer,
            SqlType::BigInt => Self::BigInt,
            SqlType::Char(_) | SqlType::Varchar(_) => Self::Text,
            _ => return None,
        })
    }

    pub fn sql_type(self) -> SqlType {
        match self {
            Self::Boolean => SqlType::Boolean,
            Self::SmallInt => SqlType::SmallInt,
            Self::Integer => SqlType::Integer,
            Self::BigInt => SqlType::BigInt,
            Self::Text => SqlType::Varchar(u16::MAX.into()),
        }
    }

    pub fn array(self) -> SqlType {
        SqlType::Postgres(PgType::Array(self))
    }
}

impl fmt::Display for PgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.entry().1)
    }
}

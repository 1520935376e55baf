//! From the names of the catalog's objects to their OIDs and back: `regclass` and its kin.

use arrow::array::ArrayRef;
use arrow::datatypes::Int32Type;
use mayfly_catalog::SqlType::{Integer, Postgres};
use mayfly_catalog::{Error, PgType, Referent, Result, SqlState};

use super::Function;
use super::kernel::{Args, Kernel};
use super::postgres_arrays::{cell, strict_texts};
use crate::error::excerpt;
use crate::lookups::{Directory, Lookup, name_key};
use crate::rules::Typed;
use crate::types::{Family, TEXT};
use crate::values::postgres::{reference_text, split_reference};
use crate::{DATABASE, Environment, MAX_NAME_BYTES};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::hidden(FIND),
    Function::hidden(LOOK_UP),
    Function::hidden(NAME_OF),
    Function::hidden(OID_OF),
    Function::hidden(REFER),
];

pub(crate) const NAME_OF: Kernel = Kernel::new("reference_name", |args| {
    let reference = args.text(0);
    args.map_slices(|row| Ok(split_reference(reference(row)).1))
});

pub(crate) const OID_OF: Kernel = Kernel::new("reference_oid", |args| {
    let reference = args.text(0);
    args.map::<Int32Type>(|row| split_reference(reference(row)).0.parse().map_err(Error::internal))
});

/// Takes a directory and the parts of a key. Gives NULL for a key that is not there.
pub(super) const LOOK_UP: Kernel = Kernel::new("look_up", |args| {
    let directory = args.bytes(0)(0);
    strict_texts(args, |row| {
        let parts = (1..args.arrays.len()).filter_map(|index| cell(&args.arrays[index], args.place(index)(row)));
        Ok(Directory::search(directory, &itertools::join(parts, " ")))
    })
});

/// Takes a directory of names, and an OID.
const REFER: Kernel = Kernel::new("make_reference", |args| {
    let (directory, oid) = (args.bytes(0)(0), args.values::<Int32Type>(1));
    strict_texts(args, |row| {
        let number = u32::try_from(oid(row)).map_err(|_| super::invalid_argument("an OID cannot be negative"))?;
        let digits = if number == 0 { "-".to_owned() } else { number.to_string() };
        Ok(Some(reference_text(number, Directory::search(directory, &digits).unwrap_or(&digits))))
    })
});

/// Takes a directory of OIDs, a name, what it names, and whether a name of nothing gives NULL.
const FIND: Kernel = Kernel::new("find_oid", find);

/// A cast to `regclass` or one of its kin. With `or_null`, a name of nothing is no error.
pub(crate) fn refer(value: Typed, referent: Referent, or_null: bool, environment: &Environment) -> Result<Typed> {
    let target = Postgres(PgType::Reference(referent));
    if !value.sql_type.is_text() && !value.sql_type.is_integer() && value.sql_type != target {
        return Err(Error::new(SqlState::CANNOT_COERCE, format!("cannot cast type {} to {target}", value.sql_type)));
    }
    let user = target.to_string();
    let oid = oid_of(value, Lookup::Oids(referent), or_null, environment, &user)?;
    Ok(REFER.apply([environment.directory(Lookup::Names(referent), &user)?, oid], target))
}

/// The OID of an object that is given by its name or by its OID.
pub(super) fn oid_of(
    value: Typed,
    oids: Lookup,
    or_null: bool,
    environment: &Environment,
    user: &str,
) -> Result<Typed> {
    if !value.sql_type.is_text() {
        return value.coerce(Integer);
    }
    let kind = match oids {
        Lookup::Oids(referent) => format!("{referent:?}").to_lowercase(),
        _ => "database".into(),
    };
    let args =
        [environment.directory(oids, user)?, value.coerce(TEXT)?, Typed::text(kind), Typed::integer(or_null.into())];
    Ok(FIND.apply(args, Integer))
}

fn find(args: &Args) -> Result<ArrayRef> {
    let (directory, name, kind) = (args.bytes(0)(0), args.text(1), args.text(2)(0));
    let or_null = args.values::<Int32Type>(3)(0) != 0;
    let oid = |name: &str| {
        let search = |parts: &[String]| Directory::search(directory, &name_key(parts));
        // A column of a system table has a name as it is, not as SQL spells it.
        let found = matches!(kind, "user" | "schema" | "database").then(|| search(&[name.to_owned()])).flatten();
        let found = found.or_else(|| search(&name_parts(name, kind)));
        let found = found.or_else(|| search(&name_parts(&name.to_ascii_lowercase(), kind)));
        match found.unwrap_or(name).parse() {
            Ok(oid) => Ok(Some(oid)),
            Err(_) if or_null => Ok(None),
            Err(_) => Err(missing(kind, name)),
        }
    };
    let oids = (0..args.rows).map(|row| if args.is_valid(row) { oid(name(row)) } else { Ok(None) });
    Ok(std::sync::Arc::new(oids.collect::<Result<arrow::array::Int32Array>>()?))
}

/// The parts of a dotted name, folded unless quoted, without the database's name or what stands in brackets.
fn name_parts(name: &str, kind: &str) -> Vec<String> {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let (mut quoted, mut bracketed, mut rest) = (false, false, name.trim().chars().peekable());
    while let Some(next) = rest.next() {
        match next {
            '"' if quoted && rest.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => quoted = !quoted,
            '(' | ')' if !quoted && matches!(kind, "type" | "function") => bracketed = next == '(',
            _ if bracketed => {}
            '.' if !quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(if quoted { next } else { next.to_ascii_lowercase() }),
        }
    }
    parts.push(part);
    if parts.len() == 3 && parts[0] == DATABASE {
        parts.remove(0);
    }
    parts.iter().map(|part| part[..part.floor_char_boundary(MAX_NAME_BYTES)].to_owned()).collect()
}

fn missing(kind: &str, name: &str) -> Error {
    let state = match kind {
        "relation" => SqlState::UNDEFINED_TABLE,
        "schema" => SqlState::INVALID_SCHEMA_NAME,
        "function" => SqlState::UNDEFINED_FUNCTION,
        "database" => SqlState::INVALID_CATALOG_NAME,
        _ => SqlState::UNDEFINED_OBJECT,
    };
    Error::new(state, format!("{kind} \"{}\" does not exist", excerpt(name)))
}

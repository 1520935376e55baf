//! The binary forms of the types that only the catalog and its clients' queries have, which are held as text.

use bytes::{Buf, BufMut, BytesMut};
use mayfly_catalog::{Error, Member, PgType, Result};
use mayfly_dialect::{array_text, members};
use pgwire::api::Type;

use super::binary;
use super::wire::counted;

pub fn write(text: &str, pg_type: PgType, out: &mut BytesMut) -> Result<()> {
    let (member, first_subscript) = match pg_type {
        PgType::Array(member) => (member, 1),
        PgType::Vector(member) => (member, 0),
        PgType::Reference(_) => {
            out.put_u32(text.split(' ').next().unwrap_or_default().parse().map_err(Error::internal)?);
            return Ok(());
        }
        PgType::Numbered(_) => return Err(Error::unsupported("the binary format for a record")),
    };
    let values = members(text)?;
    out.put_i32((!values.is_empty()).into());
    out.put_i32(values.contains(&None).into());
    out.put_u32(match (pg_type, member) {
        (PgType::Vector(_), Member::Integer) => Type::OID.oid(),
        (_, Member::Text) => Type::TEXT.oid(),
        _ => member.sql_type().oid(),
    });
    if !values.is_empty() {
        out.put_i32(values.len() as i32);
        out.put_i32(first_subscript);
    }
    for value in values {
        match value {
            Some(value) => counted(out, 0, |out| write_member(&value, member, out).map_err(Error::internal))?,
            None => out.put_i32(-1),
        }
    }
    Ok(())
}

/// The literal of an array, unless the bytes are none of one dimension.
pub fn read(mut bytes: &[u8]) -> Option<String> {
    let mut word = || bytes.try_get_u32().ok();
    let (dimensions, _has_nulls, oid) = (word()?, word()?, word()?);
    let (count, _first_subscript) = if dimensions == 0 { (0, 0) } else { (word()?, word()?) };
    if dimensions > 1 || is_array(oid) {
        return None;
    }
    let value = |_| match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => binary::read(oid, bytes.split_off(..length)?).ok().map(Some),
        Err(_) => Some(None),
    };
    let values: Vec<_> = (0..count).map(value).collect::<Option<_>>()?;
    bytes.is_empty().then(|| array_text(values))
}

/// Postgres names an array's type after its members', with a mark in front.
pub fn is_array(oid: u32) -> bool {
    Type::from_oid(oid).is_some_and(|known| known.name().starts_with('_'))
}

fn write_member(value: &str, member: Member, out: &mut BytesMut) -> Result<(), std::num::ParseIntError> {
    match member {
        Member::Boolean => out.put_u8(value.starts_with('t').into()),
        Member::SmallInt => out.put_i16(value.parse()?),
        Member::Integer => out.put_i32(value.parse()?),
        Member::BigInt => out.put_i64(value.parse()?),
        Member::Text => out.put_slice(value.as_bytes()),
    }
    Ok(())
}

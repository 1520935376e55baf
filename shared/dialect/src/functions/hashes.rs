//! Hash functions. Their values are Redshift's, since tables and other systems keep them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use mayfly_catalog::SqlType::*;
use mayfly_catalog::{Error, Result, SqlState};
use sha2::Digest;

use super::farmhash::fingerprint64;
use super::kernel::Args;
use super::strings::{bytes_or_text, padded};
use super::{Call, Function};
use crate::rules::{Origin, Typed};
use crate::types::{Family, TEXT};
use crate::values::calendar::DAY;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["md5"], |call| digits(call, 32), |args| digest(args, |bytes| md5::Md5::digest(bytes)))
        .doc("MD5(text)", "The MD5 digest of text or bytes, as 32 hexadecimal digits."),
    Function::new(&["sha1", "sha", "func_sha1"], |call| digits(call, 40), |args| digest(args, sha1))
        .doc("SHA1(text)", "The SHA-1 digest of text or bytes, as 40 hexadecimal digits."),
    Function::new(&["sha2"], bind_sha2, sha2).doc(
        "SHA2(text, bits)",
        "The SHA-2 digest of 224, 256 (or 0), 384 or 512 bits, in hexadecimal. Empty for any other size.",
    ),
    Function::new(&["crc32"], |call| digits(call, 8), |args| digest(args, |bytes| crc32c::crc32c(bytes).to_be_bytes()))
        .doc("CRC32(text)", "The CRC-32C checksum, as 8 hexadecimal digits."),
    Function::new(
        &["farmfingerprint64"],
        |call| bytes_or_text(call)?.returns(BigInt),
        |args| {
            let bytes = args.bytes(0);
            args.map::<Int64Type>(|row| Ok(fingerprint64(bytes(row)) as i64))
        },
    )
    .doc("FARMFINGERPRINT64(text)", "FarmHash's 64-bit fingerprint of text or bytes, as a `BIGINT`."),
    Function::new(&["fnv_hash"], |call| seeded(call, Typed::literal(FNV_BASIS as i64, BigInt)), fnv).doc(
        "FNV_HASH(value [, seed])",
        "The 64-bit FNV-1a hash of a value's bytes, so its type matters. One hash can be the seed of the next.",
    ),
    Function::new(&["murmur3_32_hash"], |call| seeded(call, Typed::integer(0)), murmur).doc(
        "MURMUR3_32_HASH(value [, seed])",
        "The 32-bit Murmur3 hash of a value, as Iceberg defines it for buckets.",
    ),
    Function::new(&["checksum"], bind_checksum, checksum).doc(
        "CHECKSUM(number)",
        "An integer itself, or a decimal's digits without their point, if they fit an `INTEGER`.",
    ),
];

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

/// Reads the bytes in which the first argument is held: those of text, or a number's from the lowest.
pub(super) fn held_bytes(args: &Args) -> impl Fn(usize, &mut Vec<u8>) {
    let (array, place, bytes) = (&args.arrays[0], args.place(0), args.bytes(0));
    let data = array.to_data();
    move |row, out| {
        out.clear();
        match (array.data_type().primitive_width(), array.as_boolean_opt()) {
            (Some(width), _) => out.extend(&data.buffers()[0][(data.offset() + place(row)) * width..][..width]),
            (_, Some(flags)) => out.push(flags.value(place(row)).into()),
            _ => out.extend(bytes(row)),
        }
    }
}

fn digits(call: Call, count: u32) -> Result<Typed> {
    Ok(bytes_or_text(call)?.returns(Varchar(count))?.without_blanks())
}

fn bind_sha2(call: Call) -> Result<Typed> {
    let hashed = if let binary @ Varbyte(_) = call.type_of(0) { binary } else { TEXT };
    Ok(call.takes(&[hashed, Integer])?.returns(Varchar(128))?.without_blanks())
}

/// The result has the type of the seed.
fn seeded(mut call: Call, seed: Typed) -> Result<Typed> {
    let (hashed, returns) = (call.type_of(0), seed.sql_type);
    if !hashed.is_basic() && !matches!(hashed, Varbyte(_)) {
        return Err(call.mismatch());
    }
    call.args = call.args.into_iter().map(padded).collect();
    call.default(1, seed).takes(&[hashed, returns])?.returns(returns)
}

fn bind_checksum(call: Call) -> Result<Typed> {
    let is_null = call.args.first().is_some_and(|arg| arg.origin == Origin::Null);
    let digits = if is_null { Integer } else { call.type_of(0) }.digits();
    let (precision, scale) = digits.ok_or_else(|| unknown_checksum("anything but integers and decimals"))?;
    call.takes(&[Decimal { precision, scale }])?.returns(Integer)
}

fn unknown_checksum(what: &str) -> Error {
    let message = format!("CHECKSUM of {what} is not supported, since Redshift's algorithm is not known; use FNV_HASH");
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

fn digest<D: AsRef<[u8]>>(args: &Args, hash: impl Fn(&[u8]) -> D) -> Result<ArrayRef> {
    let bytes = args.bytes(0);
    args.map_text(|row, out| {
        out.push_str(&hex::encode(hash(bytes(row))));
        Ok(())
    })
}

fn sha1(bytes: &[u8]) -> ring::digest::Digest {
    ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, bytes)
}

fn sha2(args: &Args) -> Result<ArrayRef> {
    let (bytes, bits) = (args.bytes(0), args.values::<Int32Type>(1));
    args.map_text(|row, out| {
        *out = match bits(row) {
            224 => hex::encode(sha2::Sha224::digest(bytes(row))),
            0 | 256 => hex::encode(sha2::Sha256::digest(bytes(row))),
            384 => hex::encode(sha2::Sha384::digest(bytes(row))),
            512 => hex::encode(sha2::Sha512::digest(bytes(row))),
            _ => String::new(),
        };
        Ok(())
    })
}

/// Redshift counts its dates from 2000, and holds a decimal of up to 19 digits in 8 bytes.
fn fnv(args: &Args) -> Result<ArrayRef> {
    const DAYS_TO_2000: i64 = 10_957;
    let (read, seed, mut bytes) = (held_bytes(args), args.values::<Int64Type>(1), Vec::new());
    args.map::<Int64Type>(|row| {
        read(row, &mut bytes);
        match args.arrays[0].data_type() {
            DataType::Decimal128(..=19, _) => bytes.truncate(8),
            DataType::Date32 => bytes = ((signed(&bytes) as i64 - DAYS_TO_2000) as i32).to_le_bytes().into(),
            DataType::Timestamp(..) => bytes = (signed(&bytes) as i64 - DAYS_TO_2000 * DAY).to_le_bytes().into(),
            _ => {}
        }
        Ok(bytes.iter().fold(seed(row) as u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(FNV_PRIME)) as i64)
    })
}

/// Iceberg widens every number to 8 bytes, but for a decimal, which takes the fewest that it can, from the highest.
fn murmur(args: &Args) -> Result<ArrayRef> {
    let (read, seed, mut bytes) = (held_bytes(args), args.values::<Int32Type>(1), Vec::new());
    args.map::<Int32Type>(|row| {
        read(row, &mut bytes);
        // Adding 0 turns -0 into 0.
        match args.arrays[0].data_type() {
            DataType::Utf8View | DataType::BinaryView => {}
            DataType::Float32 => bytes = (f64::from(f32::from_bits(signed(&bytes) as u32)) + 0.0).to_le_bytes().into(),
            DataType::Float64 => bytes = (f64::from_bits(signed(&bytes) as u64) + 0.0).to_le_bytes().into(),
            DataType::Decimal128(..) => bytes = crate::shortest_bytes(signed(&bytes)),
            _ => bytes = (signed(&bytes) as i64).to_le_bytes().into(),
        }
        Ok(murmur3::murmur3_32_of_slice(&bytes, seed(row) as u32) as i32)
    })
}

/// The integer that has these bytes, from the lowest.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes.last().is_some_and(|highest| *highest >= 0x80) { -1 } else { 0 };
    bytes.iter().rev().fold(sign, |sum, byte| sum << 8 | i128::from(*byte))
}

fn checksum(args: &Args) -> Result<ArrayRef> {
    let digits = args.values::<Decimal128Type>(0);
    let too_long = |_| unknown_checksum("a number whose digits do not fit an integer");
    args.map::<Int32Type>(|row| digits(row).try_into().map_err(too_long))
}

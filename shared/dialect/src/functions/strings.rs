//! Text functions. Positions count characters, from 1.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, StringViewArray};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use mayfly_catalog::SqlType::*;
use mayfly_catalog::{Error, Result, SqlState};

use super::kernel::{Args, Kernel, check_text_length};
use super::{Call, Function, invalid_argument};
use crate::arrow_type;
use crate::rules::Typed;
use crate::rules::collation::{Collation, alike};
use crate::types::{Family, MAX_VARBYTE, MAX_VARCHAR, TEXT};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["concat"], |call| call.exactly::<2>().and_then(|args| concatenate(args.into())))
        .doc("CONCAT(a, b)", "The same as `a || b`: NULL if either is."),
    Function::new(&["length", "len", "char_length", "character_length", "textlen"], measure, length)
        .doc("LENGTH(text)", "The number of characters, without the padding of a `CHAR`; of a `VARBYTE`, its bytes."),
    Function::new(&["octet_length"], octet_length, |args| count(args, |row| args.bytes(0)(row).len()))
        .doc("OCTET_LENGTH(text)", "The number of bytes, with the padding of a `CHAR`."),
    Function::new(&["lower"], change_case, lower).doc("LOWER(text)", "The text in small letters."),
    Function::new(&["upper"], change_case, upper).doc("UPPER(text)", "The text in capitals."),
    Function::new(&["substring", "substr"], bind_substring, substring).doc(
        "SUBSTRING(text, start [, count])\nSUBSTRING(text FROM start [FOR count])",
        "The characters from `start` on, or the bytes of a `VARBYTE`. A start below 1 uses up some of the count.",
    ),
    Function::new(&["left"], |call| call.takes(&[TEXT, Integer])?.returns_piece(), |args| end(args, true))
        .doc("LEFT(text, count)", "The first `count` characters."),
    Function::new(&["right"], |call| call.takes(&[TEXT, Integer])?.returns_piece(), |args| end(args, false))
        .doc("RIGHT(text, count)", "The last `count` characters."),
    Function::new(&["btrim", "trim"], bind_trim, |args| trim(args, true, true)).doc(
        "BTRIM(text [, characters])\nTRIM([BOTH | LEADING | TRAILING] [characters] FROM text)",
        "The text without any of `characters`, by default blanks, at its ends.",
    ),
    Function::new(&["ltrim"], bind_trim, |args| trim(args, true, false))
        .doc("LTRIM(text [, characters])", "The same at the start only."),
    Function::new(&["rtrim"], bind_trim, |args| trim(args, false, true))
        .doc("RTRIM(text [, characters])", "The same at the end only."),
    Function::new(&["lpad"], bind_pad, |args| pad(args, true)).doc(
        "LPAD(text, length [, fill])",
        "The text filled up on the left, by default with blanks, or cut on the right.",
    ),
    Function::new(&["rpad"], bind_pad, |args| pad(args, false))
        .doc("RPAD(text, length [, fill])", "The same, filled up on the right."),
    Function::new(&["strpos"], bind_search, |args| position(args, 0, 1, |passed| passed.chars().count()))
        .doc("STRPOS(text, part)", "The position of the first `part` in the text, or 0."),
    Function::new(&["position", "charindex"], bind_search, |args| {
        position(args, 1, 0, |passed| passed.chars().count())
    })
    .doc("POSITION(part IN text)\nCHARINDEX(part, text)", "The same."),
    Function::new(&["octetindex"], bind_search, |args| position(args, 1, 0, str::len))
        .doc("OCTETINDEX(part, text)", "The same, counted in bytes."),
    Function::new(&["replace"], |call| call.takes(&[TEXT; 3])?.returns(TEXT), replace)
        .doc("REPLACE(text, old, new)", "Replaces every `old` by `new`."),
    Function::new(&["translate"], |call| call.takes(&[TEXT; 3])?.returns(TEXT), translate).doc(
        "TRANSLATE(text, from, to)",
        "Replaces each character of `from` by the one at its position in `to`, or removes it if there is none.",
    ),
    Function::new(&["repeat", "replicate"], |call| call.takes(&[TEXT, Integer])?.returns(TEXT), repeat)
        .doc("REPEAT(text, count)", "The text `count` times over."),
    Function::new(&["reverse"], |call| call.takes(&[TEXT])?.returns_piece(), reverse)
        .doc("REVERSE(text)", "The characters from last to first."),
    Function::new(&["split_part"], |call| call.takes(&[TEXT, TEXT, Integer])?.returns_piece(), split_part).doc(
        "SPLIT_PART(text, delimiter, number)",
        "One of the parts between delimiters, from 1; empty past the last.",
    ),
    Function::new(&["ascii"], |call| call.takes(&[TEXT])?.returns(Integer), ascii)
        .doc("ASCII(text)", "The Unicode code of the first character; 0 for empty text."),
    Function::new(&["chr"], |call| call.takes(&[Integer])?.returns(Varchar(4)), chr)
        .doc("CHR(code)", "The character with that Unicode code; NULL if there is none, and empty for 0."),
    Function::hidden(CONCATENATE),
    Function::hidden(PAD_CHAR),
];

const CONCATENATE: Kernel = Kernel::new("concatenate", join);
const PAD_CHAR: Kernel = Kernel::new("pad_char", |args| pad(args, false));

/// `a || b || ...`, of text or of VARBYTE. Values of other types are printed first.
pub(crate) fn concatenate(values: Vec<Typed>) -> Result<Typed> {
    /// A longer chain becomes one call, since DataFusion plans nested calls slowly.
    const MAX_NESTED: usize = 8;
    fn inner(expr: &Expr) -> Option<&[Expr]> {
        if let Expr::ScalarFunction(call) = expr {
            (call.name() == CONCATENATE.name).then_some(&call.args)
        } else {
            None
        }
    }
    let collation = Collation::shared(&values)?;
    let is_binary = values.iter().any(|value| matches!(value.sql_type, Varbyte(_)));
    let convert = |value: Typed| if is_binary { value.cast(Varbyte(MAX_VARBYTE), false) } else { value.into_text() };
    let mut values: Vec<Typed> = values.into_iter().map(convert).try_collect()?;
    let bytes = values.iter().map(|value| value.sql_type.text_bytes()).sum::<u32>().min(MAX_VARCHAR);
    let returns = if is_binary { Varbyte(MAX_VARBYTE) } else { Varchar(bytes) };
    let blanks = values.iter().any(|value| value.blanks);
    let nested = || std::iter::successors(inner(&values[0].expr), |args| inner(&args[0]));
    if nested().next().is_some_and(|args| args.len() > 2) || nested().nth(MAX_NESTED).is_some() {
        let mut rest = values.into_iter().map(|value| value.expr);
        let mut args = if let Some(Expr::ScalarFunction(call)) = rest.next() { call.args } else { Vec::new() };
        args.extend(rest);
        return Ok(Typed {
            blanks,
            ..Typed::new(CONCATENATE.udf(Some(arrow_type(returns))).call(args), returns).collated(collation)
        });
    }
    Ok(Typed { blanks, ..CONCATENATE.apply(values.drain(..), returns) })
}

/// CHAR with the padding that it is held without.
pub(crate) fn padded(value: Typed) -> Typed {
    let Char(length) = value.sql_type else { return value };
    PAD_CHAR.apply([value, Typed::integer(length as i32), Typed::text(" ")], Varchar(length))
}

/// The byte at which a string's first `characters` end.
pub(super) fn offset(text: &str, characters: usize) -> usize {
    let bytes = characters.min(text.len());
    if text.as_bytes()[..bytes].is_ascii() {
        bytes
    } else {
        text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
    }
}

/// The other case of a letter, unless that is several letters: so ß stays ß, and positions stay the same.
pub(super) fn only(other_case: impl Iterator<Item = char>, letter: char) -> char {
    other_case.exactly_one().unwrap_or(letter)
}

pub(super) fn lower(args: &Args) -> Result<ArrayRef> {
    recase(args, str::make_ascii_lowercase, |letter| only(letter.to_lowercase(), letter))
}

pub(super) fn bytes_or_text(call: Call) -> Result<Call> {
    let sql_type = if let binary @ Varbyte(_) = call.type_of(0) { binary } else { TEXT };
    call.takes(&[sql_type])
}

fn measure(call: Call) -> Result<Typed> {
    bytes_or_text(call)?.returns(Integer)
}

fn octet_length(mut call: Call) -> Result<Typed> {
    call.args = call.args.into_iter().map(padded).collect();
    measure(call)
}

pub(super) fn change_case(call: Call) -> Result<Typed> {
    let call = call.takes(&[TEXT])?;
    let (blanks, bytes) = (call.args[0].blanks, call.type_of(0).text_bytes());
    // The other case of a letter can be half as long again.
    let bytes = if matches!(call.type_of(0), Char(_)) { bytes } else { (bytes + bytes / 2).min(MAX_VARCHAR) };
    Ok(Typed { blanks, ..call.returns(Varchar(bytes))? })
}

fn bind_substring(call: Call) -> Result<Typed> {
    let count = call.args.len().clamp(2, 3);
    match call.type_of(0) {
        binary @ Varbyte(_) => call.takes(&[binary, Integer, Integer][..count])?.returns(binary),
        _ => call.takes(&[TEXT, Integer, Integer][..count])?.returns_piece(),
    }
}

fn bind_search(call: Call) -> Result<Typed> {
    let mut call = call.takes(&[TEXT; 2])?;
    if call.name != "octetindex" {
        call.args = alike([call.args[0].clone(), call.args[1].clone()])?.map(Typed::folded).into();
    }
    call.returns(Integer)
}

fn bind_trim(call: Call) -> Result<Typed> {
    let drops_blanks = call.args.len() == 1 && call.name != "ltrim";
    let result = call.default(1, Typed::text(" ")).takes(&[TEXT; 2])?.returns_piece()?;
    Ok(if drops_blanks { result.without_blanks() } else { result })
}

fn bind_pad(call: Call) -> Result<Typed> {
    call.default(2, Typed::text(" ")).takes(&[TEXT, Integer, TEXT])?.returns(TEXT)
}

fn count(args: &Args, value: impl Fn(usize) -> usize) -> Result<ArrayRef> {
    args.map::<Int32Type>(|row| Ok(value(row) as i32))
}

fn join(args: &Args) -> Result<ArrayRef> {
    if args.returns == DataType::BinaryView {
        let joined = |row| (0..args.arrays.len()).map(|index| args.bytes(index)(row)).collect_vec().concat();
        let values: BinaryViewArray = (0..args.rows).map(|row| args.is_valid(row).then(|| joined(row))).collect();
        return crate::assign(&(Arc::new(values) as ArrayRef), Varbyte(MAX_VARBYTE)).map_err(|bad| bad.error);
    }
    let pieces = (0..args.arrays.len()).map(|index| args.text(index)).collect_vec();
    args.map_text(|row, out| {
        out.extend(pieces.iter().map(|piece| piece(row)));
        Ok(())
    })
}

fn length(args: &Args) -> Result<ArrayRef> {
    if *args.arrays[0].data_type() == DataType::BinaryView {
        return count(args, |row| args.bytes(0)(row).len());
    }
    let text = args.text(0);
    count(args, |row| text(row).chars().count())
}

fn upper(args: &Args) -> Result<ArrayRef> {
    recase(args, str::make_ascii_uppercase, |letter| only(letter.to_uppercase(), letter))
}

fn recase(args: &Args, ascii: fn(&mut str), unicode: fn(char) -> char) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_text(|row, out| {
        if text(row).is_ascii() {
            out.push_str(text(row));
            ascii(out);
        } else {
            out.extend(text(row).chars().map(unicode));
        }
        Ok(())
    })
}

fn substring(args: &Args) -> Result<ArrayRef> {
    let (start, length) = (args.values::<Int32Type>(1), (args.arrays.len() > 2).then(|| args.values::<Int32Type>(2)));
    // How many characters or bytes to pass over, and how many to take.
    let extent = |row| {
        let skipped = i64::from(start(row)) - 1;
        match length.as_ref().map(|length| i64::from(length(row))) {
            None => Ok((skipped.max(0) as usize, usize::MAX)),
            Some(..0) => Err(negative_length()),
            Some(length) => Ok((skipped.max(0) as usize, (length + skipped.min(0)).max(0) as usize)),
        }
    };
    if args.returns == DataType::BinaryView {
        let bytes = args.bytes(0);
        return args
            .map_bytes(|row, out| extent(row).map(|(skip, take)| out.extend(bytes(row).iter().skip(skip).take(take))));
    }
    let text = args.text(0);
    args.map_slices(|row| {
        let (skip, take) = extent(row)?;
        let rest = &text(row)[offset(text(row), skip)..];
        Ok(&rest[..offset(rest, take)])
    })
}

fn end(args: &Args, left: bool) -> Result<ArrayRef> {
    let (text, length) = (args.text(0), args.values::<Int32Type>(1));
    args.map_slices(|row| {
        let (text, length) = (text(row), usize::try_from(length(row)).map_err(|_| negative_length())?);
        Ok(if left {
            &text[..offset(text, length)]
        } else {
            &text[offset(text, text.chars().count().saturating_sub(length))..]
        })
    })
}

fn negative_length() -> Error {
    Error::new(SqlState::SUBSTRING_ERROR, "a substring cannot have a negative length")
}

fn trim(args: &Args, left: bool, right: bool) -> Result<ArrayRef> {
    let (text, set) = (args.text(0), args.text(1));
    args.map_slices(|row| {
        let in_set = |character: char| set(row).contains(character);
        let rest = if left { text(row).trim_start_matches(in_set) } else { text(row) };
        Ok(if right { rest.trim_end_matches(in_set) } else { rest })
    })
}

fn pad(args: &Args, left: bool) -> Result<ArrayRef> {
    let (text, length, fill) = (args.text(0), args.values::<Int32Type>(1), args.text(2));
    args.map_text(|row, out| {
        let length = length(row).max(0) as usize;
        check_text_length(length)?;
        let kept = &text(row)[..offset(text(row), length)];
        let padding = fill(row).chars().cycle().take(length - kept.chars().count());
        if left {
            out.extend(padding.chain(kept.chars()))
        } else {
            out.extend(kept.chars().chain(padding))
        }
        Ok(())
    })
}

fn position(args: &Args, haystack: usize, needle: usize, measure: fn(&str) -> usize) -> Result<ArrayRef> {
    let (haystack, needle) = (args.text(haystack), args.text(needle));
    count(args, |row| haystack(row).find(needle(row)).map_or(0, |at| measure(&haystack(row)[..at]) + 1))
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (text, old, new) = (args.text(0), args.text(1), args.text(2));
    args.map_text(|row, out| {
        let mut rest = text(row);
        while let Some((before, after)) = rest.split_once(old(row)).filter(|_| !old(row).is_empty()) {
            out.extend([before, new(row)]);
            check_text_length(out.len())?;
            rest = after;
        }
        out.push_str(rest);
        Ok(())
    })
}

fn translate(args: &Args) -> Result<ArrayRef> {
    let (text, from, to) = (args.text(0), args.text(1), args.text(2));
    args.map_text(|row, out| {
        let swap = |old: char| {
            from(row).chars().position(|listed| listed == old).map_or(Some(old), |at| to(row).chars().nth(at))
        };
        out.extend(text(row).chars().filter_map(swap));
        Ok(())
    })
}

fn repeat(args: &Args) -> Result<ArrayRef> {
    let (text, times) = (args.text(0), args.values::<Int32Type>(1));
    args.map_text(|row, out| {
        let times = if text(row).is_empty() { 0 } else { times(row).max(0) as usize };
        check_text_length(text(row).len() * times)?;
        out.extend(std::iter::repeat_n(text(row), times));
        Ok(())
    })
}

fn reverse(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0);
    args.map_text(|row, out| {
        out.extend(text(row).chars().rev());
        Ok(())
    })
}

fn split_part(args: &Args) -> Result<ArrayRef> {
    let (text, delimiter, part) = (args.text(0), args.text(1), args.values::<Int32Type>(2));
    args.map_slices(|row| match (part(row), delimiter(row)) {
        (..=0, _) => Err(invalid_argument("the part number of split_part must be greater than 0")),
        (part, "") => Ok(if part == 1 { text(row) } else { "" }),
        // A search for one character takes no time to set up.
        (part, delimiter) if let Ok(one) = delimiter.parse::<char>() => {
            Ok(text(row).split(one).nth(part as usize - 1).unwrap_or_default())
        }
        (part, delimiter) => Ok(text(row).split(delimiter).nth(part as usize - 1).unwrap_or_default()),
    })
}

fn ascii(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0);
    count(args, |row| text(row).chars().next().map_or(0, |first| first as usize))
}

fn chr(args: &Args) -> Result<ArrayRef> {
    let code = args.values::<Int32Type>(0);
    let character = |row| char::from_u32(code(row).try_into().ok()?).filter(|_| args.is_valid(row));
    let text = |character| if character == '\0' { String::new() } else { String::from(character) };
    Ok(Arc::new((0..args.rows).map(|row| character(row).map(text)).collect::<StringViewArray>()))
}

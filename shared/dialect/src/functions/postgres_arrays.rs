//! Postgres's arrays, as far as its clients' catalog queries use them. SUPER's arrays are another thing.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::Int32Type;
use itertools::Itertools;
use mayfly_catalog::SqlType::{Boolean, Integer, Postgres};
use mayfly_catalog::{Member, PgType, Result};

use super::kernel::{Args, Kernel};
use super::{Call, Function};
use crate::rules::Typed;
use crate::rules::coerce::unify;
use crate::rules::postgres::array_of;
use crate::types::{Family, TEXT, type_named};
use crate::values::postgres::{array_text, malformed, member_text, members, record_fields, record_text};
use crate::values::print::print;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(&["array_to_string"], |call| with_array(call, TEXT)?.returns(TEXT), array_to_string)
        .doc("ARRAY_TO_STRING(array, separator)", "Joins the members of a Postgres array, leaving out NULLs."),
    Function::rewrite(&["array_length"], |call| bound(call, |count, _| Ok(count)))
        .doc("ARRAY_LENGTH(array, 1)", "How many members a Postgres array has; NULL for none."),
    Function::rewrite(&["array_lower"], |call| {
        bound(call, |count, first| Ok(SUBSCRIPT.apply([count, first, Typed::integer(0)], Integer)))
    })
    .doc("ARRAY_LOWER(array, 1)", "The first subscript of a Postgres array; NULL if it is empty."),
    Function::rewrite(&["array_upper"], |call| {
        bound(call, |count, first| Ok(SUBSCRIPT.apply([count, first, Typed::integer(1)], Integer)))
    })
    .doc("ARRAY_UPPER(array, 1)", "The last subscript of a Postgres array; NULL if it is empty."),
    Function::hidden(BUILD),
    Function::hidden(CONCATENATE),
    Function::hidden(CONTAINS),
    Function::hidden(COUNT),
    Function::hidden(ENCLOSE),
    Function::hidden(FIELD),
    Function::hidden(LISTED),
    Function::hidden(MEMBER),
    Function::hidden(READ),
    Function::hidden(SPREAD),
    Function::hidden(SUBSCRIPT),
];

/// The array of all arguments but the first.
pub(crate) const BUILD: Kernel = Kernel::new("build_pg_array", |args| {
    let item = |index: usize, row| cell(&args.arrays[index], args.place(index)(row));
    texts(args, |row| Ok(Some(array_text((1..args.arrays.len()).map(|index| item(index, row))))))
})
.seeing_nulls();

/// A value as it stands among an array's members.
pub(crate) const LISTED: Kernel = Kernel::new("pg_array_item", |args| {
    let values = args.column(0)?;
    texts(args, |row| Ok(Some(member_text(cell(&values, row).as_deref()))))
})
.seeing_nulls();

/// Makes an array of such items with commas between.
pub(crate) const ENCLOSE: Kernel = Kernel::new("enclose_pg_array", |args| {
    let items = args.text(0);
    strict_texts(args, |row| Ok(Some(format!("{{{}}}", items(row)))))
});

/// Takes the text, the type to give it, and the type that it has. Writes each member in its usual way.
pub(crate) const READ: Kernel = Kernel::new("read_pg_array", |args| {
    let (text, target, from) = (args.text(0), type_named(args.text(1)(0)), type_named(args.text(2)(0)));
    let Some(Postgres(target)) = target else { return Err(malformed(text(0))) };
    let may_be_vector = matches!(target, PgType::Vector(_)) || matches!(from, Some(Postgres(_)));
    strict_texts(args, |row| {
        if !may_be_vector && !text(row).trim_start().starts_with('{') {
            return Err(malformed(text(row)));
        }
        let written: ArrayRef = Arc::new(members(text(row))?.into_iter().collect::<StringViewArray>());
        let values =
            crate::assign(&written, target.member().unwrap_or(Member::Text).sql_type()).map_err(|bad| bad.error)?;
        let cells = (0..values.len()).map(|at| cell(&values, at));
        Ok(Some(if matches!(target, PgType::Vector(_)) { cells.flatten().join(" ") } else { array_text(cells) }))
    })
});

/// Takes an array, a subscript and the first subscript. Gives text.
pub(crate) const MEMBER: Kernel = Kernel::new("pg_array_member", |args| {
    let (array, subscript, first) = (args.text(0), args.values::<Int32Type>(1), args.values::<Int32Type>(2));
    strict_texts(args, |row| {
        let at = usize::try_from(i64::from(subscript(row)) - i64::from(first(row))).unwrap_or(usize::MAX);
        Ok(members(array(row))?.into_iter().nth(at).flatten())
    })
});

/// Takes a record and the place of a field, from 0. Gives text.
pub(crate) const FIELD: Kernel = Kernel::new("pg_record_field", |args| {
    let (record, at) = (args.text(0), args.values::<Int32Type>(1));
    strict_texts(args, |row| Ok(record_fields(record(row))?.into_iter().nth(at(row) as usize).flatten()))
});

/// `value = ANY (array)`, of an array and a value.
pub(crate) const CONTAINS: Kernel = Kernel::new("pg_array_contains", |args| {
    let (arrays, values) = (args.column(0)?, args.column(1)?);
    let test = |(row, array): (usize, Option<&str>)| {
        let Some(members) = array.map(members).transpose()? else { return Ok(None) };
        let Some(value) = cell(&values, row) else { return Ok(members.is_empty().then_some(false)) };
        let hit = members.iter().flatten().any(|member| member.trim_end_matches(' ') == value.trim_end_matches(' '));
        Ok((hit || !members.contains(&None)).then_some(hit))
    };
    Ok(Arc::new(arrays.as_string_view().iter().enumerate().map(test).collect::<Result<arrow::array::BooleanArray>>()?))
})
.seeing_nulls();

/// Takes an array, what to list of it (`members`, `numbered` or `subscripts`) and its first subscript.
pub(crate) const SPREAD: Kernel = Kernel::new("spread_pg_array", |args| {
    let (array, what, first) = (args.text(0), args.text(1)(0), args.values::<Int32Type>(2));
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for row in 0..args.rows {
        let members = if args.is_valid(row) { members(array(row))? } else { Vec::new() };
        for (member, at) in members.into_iter().zip(0..) {
            lists.values().append_option(match what {
                "subscripts" => Some((first(row) + at).to_string().into()),
                "numbered" => Some(record_text([member, Some((at + 1).to_string().into())]).into()),
                _ => member,
            });
        }
        lists.append(true);
    }
    Ok(Arc::new(lists.finish()))
})
.seeing_nulls();

/// A NULL counts as no members, unless both are NULL.
const CONCATENATE: Kernel = Kernel::new("concatenate_pg_arrays", |args| {
    let sides = [args.column(0)?, args.column(1)?];
    texts(args, |row| {
        let present = sides.iter().filter(|side| side.is_valid(row));
        let parts: Vec<_> = present.map(|side| members(side.as_string_view().value(row))).try_collect()?;
        Ok((!parts.is_empty()).then(|| array_text(parts.concat())))
    })
})
.seeing_nulls();

/// Takes an array and a dimension.
const COUNT: Kernel = Kernel::new("count_pg_array", |args| {
    let (array, dimension) = (args.text(0), args.values::<Int32Type>(1));
    let count = |row| match args.is_valid(row) && dimension(row) == 1 {
        true => Ok(Some(members(array(row))?.len() as i32).filter(|count| *count > 0)),
        false => Ok(None),
    };
    Ok(Arc::new((0..args.rows).map(count).collect::<Result<arrow::array::Int32Array>>()?))
});

/// Takes the count, the first subscript, and 1 if the last is wanted.
const SUBSCRIPT: Kernel = Kernel::new("pg_array_bound", |args| {
    let [count, first, last] = [0, 1, 2].map(|index| args.values::<Int32Type>(index));
    args.map::<Int32Type>(|row| Ok(first(row) + last(row) * (count(row) - 1)))
});

/// `||`, where one side is an array. The other is an array too, or one more member.
pub(crate) fn concatenate(left: Typed, right: Typed) -> Result<Typed> {
    let side = |value: Typed| match value.member() {
        Some(member) => value.coerce(member.array()),
        None if value.is_untyped() => Ok(value),
        None => array_of(vec![value]),
    };
    let sides = unify(vec![side(left)?, side(right)?], "||")?;
    let sql_type = sides[0].sql_type;
    Ok(CONCATENATE.apply(sides, sql_type))
}

/// `value = ANY (array)`.
pub(crate) fn contains(array: Typed, member: Member, value: Typed) -> Result<Typed> {
    let value = match member.sql_type() {
        wanted if wanted.is_integer() && value.sql_type.is_integer() => value,
        wanted if value.is_untyped() || wanted.is_integer() && matches!(value.sql_type, Postgres(_)) => {
            value.coerce(wanted)?
        }
        _ if Member::of(value.sql_type) == Some(member) => value,
        _ => return Err(crate::rules::operators::no_such_operator(&value, "= ANY", &array)),
    };
    Ok(CONTAINS.apply([array, value], Boolean))
}

/// Text for each row in which no argument is NULL. Unlike a VARCHAR, it may have any length.
pub(super) fn strict_texts<T: AsRef<str>>(
    args: &Args,
    mut text: impl FnMut(usize) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    texts(args, |row| if args.is_valid(row) { text(row) } else { Ok(None) })
}

pub(super) fn texts<T: AsRef<str>>(args: &Args, text: impl FnMut(usize) -> Result<Option<T>>) -> Result<ArrayRef> {
    Ok(Arc::new((0..args.rows).map(text).collect::<Result<StringViewArray>>()?))
}

/// A value as Postgres prints it.
pub(super) fn cell(array: &ArrayRef, row: usize) -> Option<String> {
    array.is_valid(row).then(|| {
        let mut text = String::new();
        print(array, row, &mut text);
        text
    })
}

/// Checks a call of an array and one more argument.
fn with_array(call: Call, other: mayfly_catalog::SqlType) -> Result<Call> {
    match call.args.first() {
        Some(array) if array.member().is_some() => {
            let own = array.sql_type;
            call.takes(&[own, other])
        }
        Some(array) if array.is_untyped() => call.takes(&[Member::Text.array(), other]),
        _ => Err(call.mismatch()),
    }
}

/// `finish` is given the number of members and the first subscript.
fn bound(call: Call, finish: fn(Typed, Typed) -> Result<Typed>) -> Result<Typed> {
    let args = with_array(call, Integer)?.args;
    let first = args[0].first_subscript();
    finish(COUNT.apply(args, Integer), first)
}

fn array_to_string(args: &Args) -> Result<ArrayRef> {
    let (array, separator) = (args.text(0), args.text(1));
    args.map_text(|row, out| {
        let present: Vec<Cow<str>> = members(array(row))?.into_iter().flatten().collect();
        out.push_str(&present.join(separator(row)));
        Ok(())
    })
}

//! The functions with which Postgres's clients describe the catalog's objects.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{Int32Type, Int64Type};
use mayfly_catalog::SqlType::{self, BigInt, Boolean, Integer, Postgres};
use mayfly_catalog::{Error, Member, PgType, Referent, Result};

use super::kernel::{Args, Kernel};
use super::postgres_arrays::{cell, texts};
use super::references::{LOOK_UP, oid_of, refer};
use super::{Call, Function, coalesce, strings};
use crate::lookups::Directory;
use crate::lookups::Lookup::{self, *};
use crate::rules::Typed;
use crate::types::{NAME, TEXT};

/// In the order of the numbers that `pg_attribute` gives them.
#[rustfmt::skip]
pub const ENCODINGS: [&str; 21] = [
    "none", "bytedict", "delta", "lzo", "runlength", "delta32k", "", "text255", "", "", "", "", "", "", "", "mostly8",
    "mostly16", "mostly32", "text32k", "zstd", "az64",
];

const RELATIONS: Lookup = Oids(Referent::Relation);
const TYPE_NAMES: Lookup = Names(Referent::Type);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["col_description"], |call| call.takes(&[Integer, Integer])?.look_up(Comments))
        .reads(&[Comments])
        .doc("COL_DESCRIPTION(oid, number)", "The comment on a relation's column."),
    Function::rewrite(&["obj_description", "shobj_description"], |call| {
        call.default(1, Typed::integer(0)).takes(&[Integer, TEXT])?.look_up(Comments)
    })
    .reads(&[Comments])
    .doc("OBJ_DESCRIPTION(oid [, catalog])", "The comment on an object of a catalog such as `'pg_class'`."),
    Function::new(&["format_encoding"], |call| call.takes(&[Integer])?.returns(NAME), format_encoding)
        .doc("FORMAT_ENCODING(number)", "The name of the encoding in `pg_attribute.attencodingtype`."),
    Function::rewrite(&["format_type"], |call| {
        let names = call.directory(TYPE_NAMES)?;
        Ok(FORMAT_TYPE.apply(call.takes(&[Integer, Integer])?.args.into_iter().chain([names]), TEXT))
    })
    .reads(&[TYPE_NAMES])
    .doc("FORMAT_TYPE(oid, modifier)", "A type's name, with the size that the modifier stands for."),
    Function::rewrite(&["json_build_object"], json_object)
        .doc("JSON_BUILD_OBJECT(key, value, ...)", "A JSON object of text, integers and booleans, as text."),
    Function::rewrite(&["pg_database_size"], |call| size(call, Databases))
        .reads(&[Databases, Sizes])
        .doc("PG_DATABASE_SIZE(database)", "The bytes of the present data files of all tables."),
    Function::new(
        &["pg_encoding_to_char"],
        |call| call.takes(&[Integer])?.returns(NAME),
        |args| {
            let number = args.values::<Int32Type>(0);
            args.map_slices(|row| Ok(if number(row) == 6 { "UTF8" } else { "" }))
        },
    )
    .doc("PG_ENCODING_TO_CHAR(number)", "The name of the encoding in `pg_database.encoding`."),
    Function::rewrite(&["pg_get_cols"], |call| {
        let oid = call.oid(0, RELATIONS, 1)?;
        columns(Call { args: vec![oid], ..call })
    })
    .reads(&[RELATIONS, Columns])
    .doc(
        "PG_GET_COLS(relation)",
        "A row for each column: schema, relation, name, type and number. In FROM, name the five after an alias.",
    ),
    Function::rewrite(&["pg_get_constraintdef"], |call| definition(call, Definitions, "constraint"))
        .reads(&[Definitions])
        .doc("PG_GET_CONSTRAINTDEF(oid [, pretty])", "A constraint as SQL."),
    Function::rewrite(&["pg_get_expr"], |call| Ok(prettily(call, &[TEXT, Integer])?.args.swap_remove(0)))
        .doc("PG_GET_EXPR(expression, oid [, pretty])", "An expression of the catalog, such as a default, as SQL."),
    Function::rewrite(&["pg_get_function_arguments", "pg_get_function_identity_arguments"], |call| {
        definition(call, Definitions, "arguments")
    })
    .reads(&[Definitions])
    .doc("PG_GET_FUNCTION_ARGUMENTS(oid)", "The types of a user's function's arguments."),
    Function::rewrite(&["pg_get_function_result"], |call| definition(call, Definitions, "result"))
        .reads(&[Definitions])
        .doc("PG_GET_FUNCTION_RESULT(oid)", "The type that a user's function returns."),
    Function::rewrite(&["pg_get_indexdef"], |call| {
        prettily(call.default(1, Typed::integer(0)), &[Integer, Integer])?.look_up(Definitions)
    })
    .reads(&[Definitions])
    .doc("PG_GET_INDEXDEF(oid [, column, pretty])", "The index that stands for a key, as SQL; or one of its columns."),
    Function::rewrite(&["pg_get_late_binding_view_cols"], |call| {
        columns(call.takes(&[])?.default(0, Typed::integer(0)))
    })
    .reads(&[Columns])
    .doc("PG_GET_LATE_BINDING_VIEW_COLS()", "The rows of PG_GET_COLS for every late-binding view that can be read."),
    Function::rewrite(&["pg_get_ruledef"], |call| definition(call, Queries, "rule"))
        .reads(&[Queries])
        .doc("PG_GET_RULEDEF(oid [, pretty])", "The rule in `pg_rewrite` that stands for a view, as SQL."),
    Function::rewrite(&["pg_get_serial_sequence"], |call| call.takes(&[TEXT, TEXT]).map(|_| Typed::null(TEXT)))
        .doc("PG_GET_SERIAL_SEQUENCE(table, column)", "NULL, since there are no sequences."),
    Function::rewrite(&["pg_get_triggerdef"], |call| prettily(call, &[Integer]).map(|_| Typed::null(TEXT)))
        .doc("PG_GET_TRIGGERDEF(oid [, pretty])", "NULL, since there are no triggers."),
    Function::rewrite(&["pg_get_userbyid"], user_by_id)
        .reads(&[Names(Referent::User)])
        .doc("PG_GET_USERBYID(id)", "A user's name."),
    Function::rewrite(&["pg_get_viewdef"], |mut call| {
        let oid = call.oid(0, RELATIONS, call.args.len())?;
        call.args[0] = oid;
        definition(call, Queries, "view")
    })
    .reads(&[RELATIONS, Queries])
    .doc("PG_GET_VIEWDEF(view [, pretty])", "A view's query; for a late-binding view, all of its CREATE VIEW."),
    Function::new(&["pg_size_pretty"], |call| call.takes(&[BigInt])?.returns(NAME), size_pretty)
        .doc("PG_SIZE_PRETTY(bytes)", "A size in bytes, kB, MB, GB, TB or PB."),
    Function::rewrite(
        &["pg_table_is_visible", "pg_type_is_visible", "pg_function_is_visible", "pg_collation_is_visible"],
        |call| call.takes(&[Integer])?.look_up(Visibility)?.coerce(Boolean),
    )
    .reads(&[Visibility])
    .doc("PG_TABLE_IS_VISIBLE(oid)", "Whether the object's name finds it without its schema."),
    Function::rewrite(&["pg_table_size", "pg_relation_size", "pg_total_relation_size"], |call| size(call, RELATIONS))
        .reads(&[RELATIONS, Sizes])
        .doc("PG_TABLE_SIZE(table)", "The bytes of a table's present data files."),
    Function::rewrite(&["pg_typeof"], |call| {
        let environment = call.environment;
        let [value] = call.exactly()?;
        let oid = if value.is_untyped() { 705 } else { value.sql_type.oid() };
        refer(Typed::integer(oid as i32), Referent::Type, false, environment)
    })
    .reads(&[TYPE_NAMES])
    .doc("PG_TYPEOF(value)", "The value's type."),
    Function::rewrite(&["to_regclass"], |call| reference(call, Referent::Relation))
        .reads(&[RELATIONS, Names(Referent::Relation)])
        .doc("TO_REGCLASS(name)", "The relation of that name, or NULL."),
    Function::rewrite(&["to_regtype"], |call| reference(call, Referent::Type))
        .reads(&[Oids(Referent::Type), TYPE_NAMES])
        .doc("TO_REGTYPE(name)", "The type of that name, or NULL."),
    Function::hidden(FORMAT_TYPE),
    Function::hidden(JSON_OBJECT),
];

/// Takes an OID, a modifier and the directory of types' names.
const FORMAT_TYPE: Kernel = Kernel::new("format_pg_type", |args| {
    let (oids, modifiers, directory) = (args.column(0)?, args.column(1)?, args.bytes(2)(0));
    let modifier = args.values::<Int32Type>(1);
    texts(args, |row| {
        let name = cell(&oids, row)
            .map(|oid| if oid == "0" { "-" } else { Directory::search(directory, &oid).unwrap_or("???") });
        let size = modifier(row).checked_sub(4).filter(|size| *size >= 0 && modifiers.is_valid(row));
        Ok(name.map(|name| match (name, size) {
            ("numeric", Some(size)) => format!("numeric({},{})", size >> 16, size & 0xffff),
            ("character" | "character varying" | "binary varying", Some(size)) => format!("{name}({size})"),
            _ => name.to_owned(),
        }))
    })
})
.seeing_nulls();

const JSON_OBJECT: Kernel = Kernel::new("build_pg_json", |args| {
    let text = |index: usize, row| cell(&args.arrays[index], args.place(index)(row));
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    texts(args, |row| {
        let pair = |index| {
            let key = text(index, row).ok_or_else(|| super::invalid_argument("a JSON object's key cannot be NULL"))?;
            let value = match (text(index + 1, row), args.arrays[index + 1].data_type()) {
                (None, _) => "null".to_owned(),
                (Some(flag), arrow::datatypes::DataType::Boolean) => (flag == "t").to_string(),
                (Some(digits), data_type) if data_type.is_integer() => digits,
                (Some(text), _) => quoted(&text),
            };
            Ok(format!("{} : {value}", quoted(&key)))
        };
        let pairs: Vec<String> = (0..args.arrays.len()).step_by(2).map(pair).collect::<Result<_>>()?;
        Ok(Some(format!("{{{}}}", pairs.join(", "))))
    })
})
.seeing_nulls();

impl Call<'_> {
    pub(super) fn directory(&self, lookup: Lookup) -> Result<Typed> {
        self.environment.directory(lookup, self.name)
    }

    /// The text whose key is the arguments.
    pub(super) fn look_up(self, lookup: Lookup) -> Result<Typed> {
        Ok(LOOK_UP.apply([self.directory(lookup)?].into_iter().chain(self.args), TEXT))
    }

    /// An argument, of `count`, that gives an object by its name or its OID.
    pub(super) fn oid(&self, index: usize, oids: Lookup, count: usize) -> Result<Typed> {
        let arg = self.args.get(index).filter(|arg| self.args.len() == count && arg.can_become(Integer));
        oid_of(arg.ok_or_else(|| self.mismatch())?.clone(), oids, false, self.environment, self.name)
    }
}

/// Checks a call that may end in a flag for pretty printing, which changes nothing.
fn prettily<'c>(call: Call<'c>, parameters: &[SqlType]) -> Result<Call<'c>> {
    let mut call =
        call.default(parameters.len(), Typed::literal(false, Boolean)).takes(&[parameters, &[Boolean]].concat())?;
    call.args.pop();
    Ok(call)
}

fn definition(call: Call, lookup: Lookup, kind: &str) -> Result<Typed> {
    prettily(call, &[Integer])?.default(1, Typed::text(kind)).look_up(lookup)
}

/// The binder spreads the array over rows.
fn columns(call: Call) -> Result<Typed> {
    Ok(Typed::new(call.look_up(Columns)?.expr, Postgres(PgType::Array(Member::Text))))
}

fn size(call: Call, oids: Lookup) -> Result<Typed> {
    Call { args: vec![call.oid(0, oids, 1)?], ..call }.look_up(Sizes)?.coerce(BigInt)
}

fn reference(call: Call, referent: Referent) -> Result<Typed> {
    let mut call = call.takes(&[TEXT])?;
    refer(call.args.swap_remove(0), referent, true, call.environment)
}

fn user_by_id(call: Call) -> Result<Typed> {
    let call = call.takes(&[Integer])?;
    let unknown = strings::concatenate(vec![Typed::text("unknown (UID="), call.args[0].clone(), Typed::text(")")])?;
    coalesce(vec![call.look_up(Names(Referent::User))?, unknown])?.coerce(NAME)
}

fn json_object(call: Call) -> Result<Typed> {
    if call.args.is_empty() {
        return Ok(Typed::text("{}"));
    }
    if !call.args.len().is_multiple_of(2) {
        return Err(call.mismatch());
    }
    if let Some(arg) = call.args.iter().find(|arg| Member::of(arg.sql_type).is_none()) {
        return Err(Error::unsupported(format!("{} of type {}", call.name, arg.sql_type)));
    }
    Ok(JSON_OBJECT.apply(call.args, TEXT))
}

fn format_encoding(args: &Args) -> Result<ArrayRef> {
    let number = args.values::<Int32Type>(0);
    let name = |row| ENCODINGS.get(usize::try_from(number(row)).ok()?).filter(|name| !name.is_empty());
    args.map_slices(|row| Ok(name(row).unwrap_or(&"unknown")))
}

/// A unit lasts until there are 10,240 of it.
fn size_pretty(args: &Args) -> Result<ArrayRef> {
    let bytes = args.values::<Int64Type>(0);
    args.map_text(|row, out| {
        let size = u128::from(bytes(row).unsigned_abs());
        let rounded = |power: u32| (size + (1 << (10 * power)) / 2) >> (10 * power);
        let power = (0..5).find(|power| rounded(*power) < 10 << 10).unwrap_or(5);
        let (sign, unit) =
            (if bytes(row) < 0 { "-" } else { "" }, ["bytes", "kB", "MB", "GB", "TB", "PB"][power as usize]);
        out.push_str(&format!("{sign}{} {unit}", rounded(power)));
        Ok(())
    })
}

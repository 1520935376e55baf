//! SUPER values to and from Parquet's Variant.
//!
//! A Variant lists an object's attributes by name, but may store their values in any order. They are stored in the
//! order that they were given, and read back by their offsets, which the library's reader does not show.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;
use mayfly_catalog::Result;
use parquet_variant::{
    ObjectFieldBuilder, Variant, VariantBuilder, VariantBuilderExt, VariantDecimal4, VariantDecimal8, VariantDecimal16,
};

use super::{Number, OBJECT, STRING, Value, Writer, name_text, signed};
use crate::IntoSql;
use crate::types::MAX_PRECISION;

/// The Arrow field that Parquet's writer makes a Variant group of.
pub fn field(name: &str, nullable: bool) -> Field {
    let extension = [("ARROW:extension:name", "arrow.parquet.variant"), ("ARROW:extension:metadata", "")];
    let metadata = extension.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    Field::new_struct(name, parts(), nullable).with_metadata(metadata.collect())
}

/// SUPER values as an array for such a [`field`].
pub fn encode(values: &ArrayRef) -> Result<ArrayRef> {
    let (mut dictionaries, mut contents) = (BinaryBuilder::new(), BinaryBuilder::new());
    for value in values.as_binary_view() {
        let mut builder = VariantBuilder::new();
        append(value.unwrap_or_default(), &mut builder).sql()?;
        let (dictionary, content) = builder.finish();
        dictionaries.append_value(dictionary);
        contents.append_value(content);
    }
    let columns: Vec<ArrayRef> = vec![Arc::new(dictionaries.finish()), Arc::new(contents.finish())];
    Ok(Arc::new(StructArray::try_new(parts(), columns, values.nulls().cloned()).sql()?))
}

/// `None` if the array is not one that [`encode`] could have made.
pub fn decode(variants: &StructArray) -> Option<ArrayRef> {
    let [dictionaries, contents] = variants.columns() else { return None };
    let (dictionaries, contents) = (dictionaries.as_binary_opt::<i32>()?, contents.as_binary_opt::<i32>()?);
    let mut places = Vec::new();
    let decoded = Writer::column(variants.len(), |row, out| match variants.is_valid(row) {
        true => Reader::new(dictionaries.value(row), &mut places, out)
            .and_then(|mut reader| reader.value(contents.value(row)))
            .ok_or(()),
        false => Ok(()),
    });
    decoded.ok()
}

fn parts() -> Fields {
    ["metadata", "value"].into_iter().map(|name| Field::new(name, DataType::Binary, false)).collect()
}

fn append(value: &[u8], builder: &mut impl VariantBuilderExt) -> Result<(), ArrowError> {
    match Value::of(value) {
        Value::Null => builder.append_value(Variant::Null),
        Value::Boolean(value) => builder.append_value(value),
        Value::Number(Number::Float(value)) => builder.append_value(value),
        Value::Number(Number::Exact { digits, scale }) => builder.append_value(narrowest(digits, scale)?),
        Value::String(text) => builder.append_value(text),
        Value::Array(mut elements) => {
            let mut list = builder.try_new_list()?;
            elements.try_for_each(|element| append(element, &mut list))?;
            list.finish();
        }
        Value::Object(attributes) => {
            let mut object = builder.try_new_object()?;
            for (name, value) in attributes {
                append(value, &mut ObjectFieldBuilder::new(name_text(name), &mut object))?;
            }
            object.finish();
        }
    }
    Ok(())
}

fn narrowest(digits: i128, scale: u8) -> Result<Variant<'static, 'static>, ArrowError> {
    let precision = Number::Exact { digits, scale }.size().map_or(MAX_PRECISION, |(precision, _)| precision);
    Ok(match (scale, precision) {
        (0, _) if let Ok(value) = i8::try_from(digits) => value.into(),
        (0, _) if let Ok(value) = i16::try_from(digits) => value.into(),
        (0, _) if let Ok(value) = i32::try_from(digits) => value.into(),
        (0, _) if let Ok(value) = i64::try_from(digits) => value.into(),
        (_, ..=9) => VariantDecimal4::try_new(digits as i32, scale)?.into(),
        (_, ..=18) => VariantDecimal8::try_new(digits as i64, scale)?.into(),
        _ => VariantDecimal16::try_new(digits, scale)?.into(),
    })
}

struct Reader<'a> {
    name_offsets: Numbers<'a>,
    names: &'a [u8],
    /// The offset and the name's number of each attribute of the objects that are being read, outermost first.
    places: &'a mut Vec<(usize, usize)>,
    out: &'a mut Writer,
}

/// Little-endian numbers of one width.
struct Numbers<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Numbers<'a> {
    /// Takes them off the front of `rest`. The width is one more than the lowest two of the `bits`.
    fn take(rest: &mut &'a [u8], count: usize, bits: u8) -> Option<Self> {
        let width = usize::from(bits & 3) + 1;
        Some(Self { bytes: rest.split_off(..count * width)?, width })
    }

    fn get(&self, index: usize) -> Option<usize> {
        let bytes = self.bytes.get(index * self.width..(index + 1) * self.width)?;
        Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }
}

impl<'a> Reader<'a> {
    fn new(dictionary: &'a [u8], places: &'a mut Vec<(usize, usize)>, out: &'a mut Writer) -> Option<Self> {
        let (header, mut rest) = dictionary.split_first()?;
        let count = Numbers::take(&mut rest, 1, header >> 6)?.get(0)?;
        let name_offsets = Numbers::take(&mut rest, count + 1, header >> 6)?;
        Some(Self { name_offsets, names: rest, places, out })
    }

    fn value(&mut self, bytes: &[u8]) -> Option<()> {
        let (first, rest) = bytes.split_first()?;
        let header = first >> 2;
        match first & 3 {
            0 => self.primitive(header, rest),
            1 => rest.get(..usize::from(header)).map(|text| self.out.scalar(STRING, text)),
            2 => self.object(header, rest),
            _ => self.array(header, rest),
        }
    }

    fn primitive(&mut self, kind: u8, mut rest: &[u8]) -> Option<()> {
        match kind {
            0 => self.out.null(),
            1 | 2 => self.out.boolean(kind == 1),
            3..=6 => self.out.number(Number::integer(signed(rest.get(..1 << (kind - 3))?))),
            7 => self.out.number(Number::Float(f64::from_le_bytes(*rest.first_chunk()?))),
            8..=10 => {
                let (&scale, digits) = rest.split_first().filter(|(scale, _)| **scale <= MAX_PRECISION)?;
                self.out.number(Number::Exact { digits: signed(digits.get(..4 << (kind - 8))?), scale });
            }
            16 => {
                let length = Numbers::take(&mut rest, 1, 3)?.get(0)?;
                self.out.string(rest.get(..length)?).ok()?;
            }
            _ => return None,
        }
        Some(())
    }

    fn array(&mut self, header: u8, mut rest: &[u8]) -> Option<()> {
        let count = count(&mut rest, header & 4 != 0)?;
        let offsets = Numbers::take(&mut rest, count + 1, header)?;
        let start = self.out.begin();
        (0..count).try_for_each(|index| self.value(rest.get(offsets.get(index)?..)?))?;
        self.out.end_array(start).ok()
    }

    fn object(&mut self, header: u8, mut rest: &[u8]) -> Option<()> {
        let count = count(&mut rest, header & 16 != 0)?;
        let names = Numbers::take(&mut rest, count, header >> 2)?;
        let offsets = Numbers::take(&mut rest, count + 1, header)?;
        let (start, first) = (self.out.begin(), self.places.len());
        for index in 0..count {
            self.places.push((offsets.get(index)?, names.get(index)?));
        }
        self.places[first..].sort_unstable();
        for place in first..first + count {
            let (offset, name) = self.places[place];
            self.out.scalar(STRING, self.names.get(self.name_offsets.get(name)?..self.name_offsets.get(name + 1)?)?);
            self.value(rest.get(offset..)?)?;
        }
        self.places.truncate(first);
        self.out.end(OBJECT, start).ok()
    }
}

fn count(rest: &mut &[u8], is_large: bool) -> Option<usize> {
    Numbers::take(rest, 1, if is_large { 3 } else { 0 })?.get(0)
}

//! Runs a plain Rust function over Arrow arrays as one of DataFusion's scalar functions.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use mayfly_catalog::{Error, Result, SqlState, SqlType};

use crate::rules::Typed;
use crate::rules::collation::Collation;
use crate::types::MAX_VARCHAR;
use crate::{IntoDataFusion, IntoSql, arrow_type};

pub(crate) type Run = fn(&Args) -> Result<ArrayRef>;

/// The part of a function that runs. Its name must be unique, because an encoded plan holds nothing else.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kernel {
    pub name: &'static str,
    run: Run,
    volatility: Volatility,
    strict: bool,
}

impl Kernel {
    /// A kernel that gives NULL if any argument is NULL.
    pub(crate) const fn new(name: &'static str, run: Run) -> Self {
        Self { name, run, volatility: Volatility::Immutable, strict: true }
    }

    pub(crate) const fn seeing_nulls(self) -> Self {
        Self { strict: false, ..self }
    }

    pub(crate) const fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    /// A call with these arguments, or its value if they are constants. A constant that fails is left to fail when it
    /// is run, since it may be in a branch that no row takes.
    pub(crate) fn apply(self, args: impl IntoIterator<Item = Typed>, returns: SqlType) -> Typed {
        let (args, collations): (Vec<Expr>, Vec<_>) = args.into_iter().map(|arg| (arg.expr, arg.collation)).unzip();
        let collation = collations.into_iter().max().unwrap_or(Collation::Neutral);
        if self.volatility == Volatility::Immutable && args.iter().all(|arg| arg.as_literal().is_some()) {
            let constants = args.iter().filter_map(Expr::as_literal).cloned().map(ColumnarValue::Scalar).collect();
            if let Ok(ColumnarValue::Scalar(value)) = self.invoke(constants, 1, &arrow_type(returns)) {
                return Typed::literal(value, returns).collated(collation);
            }
        }
        Typed::new(self.udf(Some(arrow_type(returns))).call(args), returns).collated(collation)
    }

    /// The registry's copy needs no return type: an encoded call carries its own.
    pub(crate) fn udf(self, returns: Option<DataType>) -> ScalarUDF {
        ScalarUDF::new_from_impl(KernelUdf {
            kernel: self,
            returns,
            signature: Signature::user_defined(self.volatility),
        })
    }

    fn invoke(self, values: Vec<ColumnarValue>, rows: usize, returns: &DataType) -> Result<ColumnarValue> {
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(returns)));
        }
        let is_constant = |value: &ColumnarValue| matches!(value, ColumnarValue::Scalar(_));
        let once = self.volatility == Volatility::Immutable && values.iter().all(is_constant);
        let arrays = values.into_iter().map(|value| match value {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(value) => value.to_array().sql(),
        });
        let result =
            (self.run)(&Args::new(arrays.collect::<Result<_>>()?, if once { 1 } else { rows }, returns.clone()))?;
        Ok(if once {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0).sql()?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl std::hash::Hash for Kernel {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A batch of arguments. A constant is an array of one value, which the readers below repeat.
pub(crate) struct Args {
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
    pub returns: DataType,
    /// The rows in which no argument is NULL.
    pub nulls: Option<NullBuffer>,
}

impl Args {
    pub(crate) fn new(arrays: Vec<ArrayRef>, rows: usize, returns: DataType) -> Self {
        let nulls =
            arrays.iter().filter(|array| array.null_count() > 0).fold(None, |nulls, array| match array.len() == rows {
                true => NullBuffer::union(nulls.as_ref(), array.nulls()),
                false => Some(NullBuffer::new_null(rows)),
            });
        Self { arrays, rows, returns, nulls }
    }

    /// Maps a row to its place in an argument.
    pub(crate) fn place(&self, index: usize) -> impl Fn(usize) -> usize + Copy + use<> {
        let mask = if self.arrays[index].len() == 1 { 0 } else { usize::MAX };
        move |row| row & mask
    }

    /// An argument with one value for each row.
    pub(crate) fn column(&self, index: usize) -> Result<ArrayRef> {
        match &self.arrays[index] {
            array if array.len() == self.rows => Ok(array.clone()),
            array => ScalarValue::try_from_array(array, 0).and_then(|value| value.to_array_of_size(self.rows)).sql(),
        }
    }

    pub(crate) fn values<T: ArrowPrimitiveType>(&self, index: usize) -> impl Fn(usize) -> T::Native {
        let (values, place) = (self.arrays[index].as_primitive::<T>().values(), self.place(index));
        move |row| values[place(row)]
    }

    pub(crate) fn text<'a>(&'a self, index: usize) -> impl Fn(usize) -> &'a str {
        let (values, place) = (self.arrays[index].as_string_view(), self.place(index));
        move |row| values.value(place(row))
    }

    /// Reads VARBYTE, or the bytes of text.
    pub(crate) fn bytes<'a>(&'a self, index: usize) -> impl Fn(usize) -> &'a [u8] {
        let (array, place) = (&self.arrays[index], self.place(index));
        let binary = array.as_binary_view_opt();
        let text = array.as_string_view_opt();
        move |row| {
            binary
                .map(|values| values.value(place(row)))
                .or(text.map(|values| values.value(place(row)).as_bytes()))
                .unwrap_or_default()
        }
    }

    pub(crate) fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Computes each row in which no argument is NULL.
    pub(crate) fn map<T: ArrowPrimitiveType>(
        &self,
        mut value: impl FnMut(usize) -> Result<T::Native>,
    ) -> Result<ArrayRef> {
        let mut values = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            values.push(if self.is_valid(row) { value(row)? } else { T::Native::default() });
        }
        Ok(self.finish::<T>(values))
    }

    pub(crate) fn finish<T: ArrowPrimitiveType>(&self, values: Vec<T::Native>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), self.nulls.clone()).with_data_type(self.returns.clone()))
    }

    pub(crate) fn map_boolean(&self, mut value: impl FnMut(usize) -> Result<bool>) -> Result<ArrayRef> {
        let values = (0..self.rows).map(|row| self.is_valid(row).then(|| value(row)).transpose());
        Ok(Arc::new(values.collect::<Result<BooleanArray>>()?))
    }

    /// `write` appends a row's text to an empty buffer.
    pub(crate) fn map_text(&self, mut write: impl FnMut(usize, &mut String) -> Result<()>) -> Result<ArrayRef> {
        let mut builder = StringViewBuilder::with_capacity(self.rows);
        let mut text = String::new();
        for row in 0..self.rows {
            text.clear();
            if self.is_valid(row) {
                write(row, &mut text)?;
                check_text_length(text.len())?;
            }
            builder.append_option(self.is_valid(row).then_some(&text));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// The same for VARBYTE.
    pub(crate) fn map_bytes(&self, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<ArrayRef> {
        let (mut builder, mut bytes) = (BinaryViewBuilder::with_capacity(self.rows), Vec::new());
        for row in 0..self.rows {
            bytes.clear();
            builder.append_option(self.is_valid(row).then(|| write(row, &mut bytes)).transpose()?.map(|()| &bytes));
        }
        Ok(Arc::new(builder.finish()))
    }

    /// For results that are pieces of an argument.
    pub(crate) fn map_slices<'a>(&self, mut slice: impl FnMut(usize) -> Result<&'a str>) -> Result<ArrayRef> {
        let mut builder = StringViewBuilder::with_capacity(self.rows);
        for row in 0..self.rows {
            builder.append_option(self.is_valid(row).then(|| slice(row)).transpose()?);
        }
        Ok(Arc::new(builder.finish()))
    }
}

pub(crate) fn check_text_length(bytes: usize) -> Result<()> {
    if bytes <= MAX_VARCHAR as usize {
        return Ok(());
    }
    let message = format!("a text result would be longer than the limit of {MAX_VARCHAR} bytes");
    Err(Error::new(SqlState::STRING_DATA_RIGHT_TRUNCATION, message))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct KernelUdf {
    kernel: Kernel,
    returns: Option<DataType>,
    signature: Signature,
}

impl ScalarUDFImpl for KernelUdf {
    fn name(&self) -> &str {
        self.kernel.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The binder has already converted the arguments.
    fn coerce_types(&self, types: &[DataType]) -> datafusion::error::Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        self.returns.clone().map_or_else(|| internal_err!("{} was called without the binder", self.kernel.name), Ok)
    }

    fn is_strict(&self) -> bool {
        self.kernel.strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        self.kernel.invoke(call.args, call.number_rows, call.return_field.data_type()).df()
    }
}

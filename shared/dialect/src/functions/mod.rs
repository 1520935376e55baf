//! Scalar functions. To add one, write its rule and kernel in the file of its family and list it in that file's
//! `FUNCTIONS`; a new family is one more line in `FAMILIES`.

mod arithmetic;
mod backends;
mod bytes;
mod casts;
pub(crate) mod catalog;
mod choices;
mod clock;
pub(crate) mod collations;
pub(crate) mod date_arithmetic;
mod date_formats;
mod date_order;
mod date_parts;
pub(crate) mod documents;
mod farmhash;
mod hashes;
pub(crate) mod kernel;
pub(crate) mod keys;
mod matcher;
pub(crate) mod math;
mod number_formats;
pub(crate) mod patterns;
mod posix;
pub(crate) mod postgres_arrays;
mod random;
pub(crate) mod ranked;
pub(crate) mod references;
mod regexps;
mod rounding;
mod settings;
pub(crate) mod sketches;
mod spelling;
pub(crate) mod states;
pub(crate) mod strings;
pub(crate) mod system_information;
mod zones;

use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::ScalarUDF;
use itertools::Itertools;
use mayfly_catalog::{Error, Result, SqlState, SqlType};

pub use arithmetic::Arithmetic;
pub(crate) use arithmetic::overflow;
pub(crate) use choices::{ONLY_ROW, REQUIRED, ROW_COUNT, coalesce, null_if};
use kernel::{Kernel, Run};
pub use random::Seed;

use crate::reference::{Entry, Section};
use crate::rules::collation::Collation;
use crate::rules::{Typed, fleeting};
use crate::types::{Family, TEXT};
use crate::{Environment, Lookup};

/// In the order of the reference.
const FAMILIES: &[(Section, &[Function])] = &[
    (Section::Operators, casts::FUNCTIONS),
    (Section::Conditions, keys::FUNCTIONS),
    (Section::Conditions, ranked::FUNCTIONS),
    (Section::Conditions, states::FUNCTIONS),
    (Section::Conditions, patterns::FUNCTIONS),
    (Section::Choices, choices::FUNCTIONS),
    (Section::Numbers, arithmetic::FUNCTIONS),
    (Section::Numbers, rounding::FUNCTIONS),
    (Section::Numbers, math::FUNCTIONS),
    (Section::Numbers, random::FUNCTIONS),
    (Section::Text, strings::FUNCTIONS),
    (Section::Text, spelling::FUNCTIONS),
    (Section::Text, collations::FUNCTIONS),
    (Section::Patterns, regexps::FUNCTIONS),
    (Section::Bytes, bytes::FUNCTIONS),
    (Section::Hashes, hashes::FUNCTIONS),
    (Section::Formats, number_formats::FUNCTIONS),
    (Section::Formats, date_formats::FUNCTIONS),
    (Section::Dates, clock::FUNCTIONS),
    (Section::Dates, date_arithmetic::FUNCTIONS),
    (Section::Dates, date_parts::FUNCTIONS),
    (Section::Dates, date_order::FUNCTIONS),
    (Section::Dates, zones::FUNCTIONS),
    (Section::Super, documents::json::FUNCTIONS),
    (Section::Super, documents::arrays::FUNCTIONS),
    (Section::Super, documents::kinds::FUNCTIONS),
    (Section::Super, documents::json_text::FUNCTIONS),
    (Section::Super, documents::paths::FUNCTIONS),
    (Section::Super, documents::conversions::FUNCTIONS),
    (Section::Super, documents::math::FUNCTIONS),
    (Section::Sketches, sketches::FUNCTIONS),
    (Section::System, settings::FUNCTIONS),
    (Section::System, backends::FUNCTIONS),
    (Section::System, system_information::FUNCTIONS),
    (Section::System, catalog::FUNCTIONS),
    (Section::System, references::FUNCTIONS),
    (Section::System, postgres_arrays::FUNCTIONS),
];

type Bind = fn(Call) -> Result<Typed>;

pub(crate) struct Function {
    /// What SQL calls it.
    names: &'static [&'static str],
    bind: Bind,
    kernel: Option<Kernel>,
    /// Its entry in docs/functions.md: the ways to write it, one a line, and what it gives.
    usage: &'static str,
    summary: &'static str,
    /// What it needs to know of the catalog.
    lookups: &'static [Lookup],
    is_fleeting: bool,
}

impl Function {
    /// A function whose rule checks the arguments and applies a kernel of the same name.
    const fn new(names: &'static [&'static str], bind: Bind, run: Run) -> Self {
        Self { kernel: Some(Kernel::new(names[0], run)), ..Self::rewrite(names, bind) }
    }

    /// A function that is written in terms of others.
    const fn rewrite(names: &'static [&'static str], bind: Bind) -> Self {
        Self { names, bind, kernel: None, usage: "", summary: "", lookups: &[], is_fleeting: false }
    }

    /// A kernel that other rules use and SQL cannot name.
    const fn hidden(kernel: Kernel) -> Self {
        Self { kernel: Some(kernel), ..Self::rewrite(&[], |call| Err(call.mismatch())) }
    }

    const fn reads(self, lookups: &'static [Lookup]) -> Self {
        Self { lookups, ..self }
    }

    /// Its value may change while the settings, the user and the catalog do not, or calling it has an effect. That keeps
    /// a query out of the result cache.
    const fn fleeting(self) -> Self {
        Self { is_fleeting: true, ..self }
    }

    /// Every function that SQL can name has one. The reference lists the other names by itself.
    const fn doc(self, usage: &'static str, summary: &'static str) -> Self {
        Self { usage, summary, ..self }
    }
}

/// A call on its way to being typed.
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub args: Vec<Typed>,
    pub environment: &'a Environment,
    kernel: Option<Kernel>,
}

impl Call<'_> {
    /// Converts the arguments to the types of the parameters. Any text will do for a text parameter.
    fn takes(mut self, parameters: &[SqlType]) -> Result<Self> {
        let fits = |(arg, wanted): (&Typed, &SqlType)| arg.can_become(*wanted);
        if self.args.len() != parameters.len() || !self.args.iter().zip(parameters).all(fits) {
            return Err(self.mismatch());
        }
        Collation::shared(&self.args)?;
        let convert =
            |(arg, wanted): (Typed, &SqlType)| if wanted.is_text() { arg.into_text() } else { arg.coerce(*wanted) };
        self.args = self.args.into_iter().zip(parameters).map(convert).try_collect()?;
        Ok(self)
    }

    /// Supplies the argument at `index` if the call ends just before it.
    fn default(mut self, index: usize, value: Typed) -> Self {
        if self.args.len() == index {
            self.args.push(value);
        }
        self
    }

    fn returns(self, sql_type: SqlType) -> Result<Typed> {
        let kernel = self.kernel.ok_or_else(|| Error::internal(format!("{} has no kernel", self.name)))?;
        Ok(kernel.apply(self.args, sql_type))
    }

    /// For text that is no longer than the first argument.
    fn returns_piece(self) -> Result<Typed> {
        let bytes = self.type_of(0).text_bytes();
        self.returns(SqlType::Varchar(bytes))
    }

    fn exactly<const N: usize>(self) -> Result<[Typed; N]> {
        let error = self.mismatch();
        self.args.try_into().map_err(|_| error)
    }

    /// The type of an argument; a missing one is left for [`Call::takes`] to report.
    fn type_of(&self, index: usize) -> SqlType {
        self.args.get(index).map_or(TEXT, |arg| arg.sql_type)
    }

    fn mismatch(&self) -> Error {
        no_such_function(self.name, &self.args)
    }
}

/// Types a call of a scalar function.
pub(crate) fn call(name: &str, args: Vec<Typed>, environment: &Environment) -> Result<Typed> {
    match all().find(|function| function.names.contains(&name)) {
        Some(function) => {
            if function.is_fleeting {
                fleeting::note();
            }
            documents::dynamically(Call { name, args, environment, kernel: function.kernel }, function.bind)
        }
        None if system_information::REFUSED.contains(&name) => Err(Error::unsupported(name.to_uppercase())),
        None => {
            Err(Error::new(SqlState::UNDEFINED_FUNCTION, format!("function {name} does not exist or is not supported")))
        }
    }
}

/// What the function of this name needs to know of the catalog.
pub(crate) fn lookups_of(name: &str) -> &'static [Lookup] {
    let mut readers = catalog::FUNCTIONS.iter().chain(system_information::FUNCTIONS);
    readers.find(|function| function.names.contains(&name)).map_or(&[], |function| function.lookups)
}

pub(crate) fn no_such_function(name: &str, args: &[Typed]) -> Error {
    let types = args.iter().take(10).map(Typed::type_name).join(", ");
    Error::new(
        SqlState::UNDEFINED_FUNCTION,
        format!("function {name}({types}) does not exist; check the arguments' types"),
    )
}

pub(crate) fn registry() -> Vec<Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let kernels = all().filter_map(|function| function.kernel);
        kernels.chain(crate::aggregates::KERNELS).map(|kernel| Arc::new(kernel.udf(None))).collect()
    });
    ALL.clone()
}

pub(crate) fn entries() -> impl Iterator<Item = (Section, Entry)> {
    let listed = FAMILIES.iter().flat_map(|(section, family)| family.iter().map(move |function| (*section, function)));
    let named = listed.filter(|(_, function)| !function.names.is_empty());
    named.map(|(section, function)| (section, Entry::new(function.names, function.usage, function.summary)))
}

fn all() -> impl Iterator<Item = &'static Function> {
    FAMILIES.iter().flat_map(|(_, family)| *family)
}

fn invalid_argument(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_functions_or_kernels_share_a_name() {
        let names = all().flat_map(|function| function.names);
        assert_eq!(names.duplicates().next(), None);
        assert_eq!(registry().iter().map(|udf| udf.name()).duplicates().next(), None);
    }
}

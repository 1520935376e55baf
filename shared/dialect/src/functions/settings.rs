//! SHOW and SET as functions. Both act while the statement is planned, so their arguments must be constants.

use datafusion::common::ScalarValue;
use mayfly_catalog::SqlType::Boolean;
use mayfly_catalog::{Error, Result};

use super::{Call, Function};
use crate::rules::{Typed, fleeting};
use crate::types::TEXT;
use crate::{Assignment, no_such_setting};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::rewrite(&["current_setting"], current_setting).doc(
        "CURRENT_SETTING(name [, error_if_undefined])",
        "What `SHOW name` gives. With `false`, a variable that was never set gives NULL and no error.",
    ),
    Function::rewrite(&["set_config"], set_config).fleeting().doc(
        "SET_CONFIG(name, value, is_local)",
        "Acts as `SET` or `SET LOCAL`, and gives the new value. Only as a whole item of a `SELECT` without `FROM`.",
    ),
];

fn current_setting(call: Call) -> Result<Typed> {
    let call = constants(call.default(1, Typed::literal(true, Boolean)).takes(&[TEXT, Boolean])?)?;
    let Some(name) = call.args[0].constant_text().map(str::to_ascii_lowercase) else { return Ok(Typed::null(TEXT)) };
    // The result cache's key has all variables, but not all settings.
    if !name.contains('.') {
        fleeting::note();
    }
    let settings = &call.environment.settings;
    match settings.get(&name) {
        Some(Some(value)) => Typed::text(value).coerce(TEXT),
        // Without settings there is no session, and only the type is wanted.
        None if is_true(&call.args[1]) && !settings.is_empty() => Err(no_such_setting(&name)),
        _ => Ok(Typed::null(TEXT)),
    }
}

fn set_config(call: Call) -> Result<Typed> {
    let call = constants(call.takes(&[TEXT, TEXT, Boolean])?)?;
    let [name, value] = [0, 1].map(|index| call.args[index].constant_text().map(str::to_owned));
    let Some(name) = name.map(|name| name.to_ascii_lowercase()) else { return Ok(Typed::null(TEXT)) };
    let shown = value.as_deref().map(|value| (call.environment.try_setting)(&name, value)).transpose()?;
    let mut assignments = call.environment.assignments.lock().map_err(Error::internal)?;
    assignments.push(Assignment { name, value, local: is_true(&call.args[2]) });
    shown.map_or_else(Typed::untyped_null, Typed::text).coerce(TEXT)
}

fn constants(call: Call) -> Result<Call> {
    match call.args.iter().all(|arg| arg.constant().is_some()) {
        true => Ok(call),
        false => Err(Error::unsupported(format!("{} with an argument that is not a constant", call.name))),
    }
}

fn is_true(flag: &Typed) -> bool {
    flag.constant() == Some(&ScalarValue::Boolean(Some(true)))
}

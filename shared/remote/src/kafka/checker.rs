//! Whether an event is fit for a view's query.

use jsonschema::Validator;
use mayfly_catalog::{Error, Result, SqlState};

use super::events::MAX_VALUE_BYTES;

pub struct Checker(Option<Validator>);

impl Checker {
    /// A schema may refer only to itself.
    pub fn new(json_schema: Option<&str>) -> Result<Self> {
        let compile = |text| {
            let schema = serde_json::from_str(text).map_err(|error| error.to_string())?;
            jsonschema::options().should_validate_formats(true).build(&schema).map_err(|error| error.to_string())
        };
        json_schema.map(compile).transpose().map(Self).map_err(|cause| {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("the JSON Schema is not valid: {cause:.300}"))
        })
    }

    /// Why it is not.
    pub fn fault(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Option<String> {
        if [key, value].iter().flatten().any(|bytes| bytes.len() > MAX_VALUE_BYTES as usize) {
            return Some(format!("its key or its value has more than {MAX_VALUE_BYTES} bytes"));
        }
        match (self.0.as_ref()?, value.map(serde_json::from_slice)) {
            (_, None) => Some("it has no value".into()),
            (_, Some(Err(error))) => Some(format!("it is not JSON: {error}")),
            (schema, Some(Ok(json))) => schema
                .validate(&json)
                .err()
                .map(|error| format!("it fails the JSON Schema at \"{}\": {error}", error.instance_path())),
        }
    }
}

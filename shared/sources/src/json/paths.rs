//! Where in a JSON or Avro record each column's value is: under the column's name, or where a JSONPaths file says.

use mayfly_catalog::{Error, Result, SqlState, SqlType};
use mayfly_dialect::copy::{Options, Shred};
use serde_json::{Map, Value};

use crate::access::Access;
use crate::listing::Listing;
use crate::signature::BYTE_ORDER_MARK;
use crate::target::Target;
use crate::text::excerpt;

const MAX_STEPS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

/// The path of each field.
pub(crate) struct Paths {
    pub steps: Vec<Vec<Step>>,
    /// Whether they are only the columns' names.
    pub are_names: bool,
    pub ignore_case: bool,
    pub dots_in_keys: bool,
}

/// Reads the JSONPaths file into `options`, so that every task sees the same one, and checks it against the table.
pub(crate) async fn settle(
    options: &mut Options,
    target: &Target,
    listing: &mut Listing,
    access: &Access,
) -> Result<()> {
    let width = target.columns.len();
    match &options.shred {
        Shred::NoShred if width > 1 || !matches!(target.columns[0].sql_type, SqlType::Super | SqlType::Varchar(_)) => {
            let message = "'noshred' loads each record into one SUPER column; name that column in COPY's list";
            Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message))
        }
        Shred::Paths(location) => {
            let location = location.trim();
            // It may share the prefix of the data.
            listing.files.retain(|file| file.location != location);
            let refuse = |problem: String| {
                Error::new(SqlState::BAD_COPY_FILE_FORMAT, format!("the JSONPaths file {location} {problem}"))
            };
            let Some(paths) =
                listed(&Listing::read_small(location, &listing.authority, access).await?).map_err(refuse)?
            else {
                options.shred = Shred::Auto;
                return Ok(());
            };
            if paths.len() != width {
                let fix = "give a path for each column, or give COPY a column list";
                return Err(refuse(format!("has {} paths and COPY expects {width}; {fix}", paths.len())));
            }
            paths.iter().try_for_each(|path| parse(path).map(drop)).map_err(refuse)?;
            options.json_paths = paths;
            Ok(())
        }
        _ => Ok(()),
    }
}

pub(crate) fn no_such_element() -> Error {
    let message =
        "Invalid JSONPath format: Not an array or index out of range; load the whole array into a SUPER column";
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}

impl Paths {
    pub fn of(options: &Options, target: &Target) -> Result<Self> {
        let steps = match options.shred {
            Shred::NoShred => vec![Vec::new(); target.columns.len()],
            Shred::Paths(_) => {
                options.json_paths.iter().map(|path| parse(path).map_err(Error::internal)).collect::<Result<_>>()?
            }
            _ => target.columns.iter().map(|column| vec![Step::Key(column.name.clone())]).collect(),
        };
        let are_names = matches!(options.shred, Shred::Auto | Shred::IgnoreCase);
        let ignore_case = target.by_name || options.shred == Shred::IgnoreCase;
        Ok(Self { steps, are_names, ignore_case, dots_in_keys: options.dots_in_keys })
    }

    /// The error for a file whose every row would be all NULL. `found` are some of its keys.
    pub fn nothing_matches(&self, file: &str, found: &[String]) -> Error {
        let is_near = |key: &String| {
            let is_key =
                |step: &Step| matches!(step, Step::Key(own) if own != key && own.to_lowercase() == key.to_lowercase());
            self.steps.iter().any(|steps| steps.first().is_some_and(is_key))
        };
        let fix = match (self.are_names, found.iter().any(is_near)) {
            (true, true) => "they differ in letter case, so write 'auto ignorecase'",
            (true, false) => "map keys to columns with a JSONPaths file, or load whole records with 'noshred'",
            (false, true) => "write the paths in the same letter case",
            (false, false) => "correct the JSONPaths file",
        };
        let keys: Vec<_> = found.iter().take(10).map(|key| excerpt(key)).collect();
        let what = if self.are_names { "no key matches a column" } else { "no path finds a value" };
        let message = format!("{file}: {what}, which makes every value NULL; the keys are {}; {fix}", keys.join(", "));
        Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
    }

    /// The warning for a key that only its letter case keeps from a column.
    pub fn differs_in_case(&self, key: &str) -> String {
        let fix = if self.are_names { "write 'auto ignorecase'" } else { "spell it so in the JSONPaths file" };
        format!("the key {} was not loaded, as its letter case differs; to load it, {fix}", excerpt(key))
    }
}

/// `None` if the object has no "jsonpaths", which in Redshift means 'auto'.
fn listed(file: &[u8]) -> Result<Option<Vec<String>>, String> {
    const SHAPE: &str = r#"write it as {"jsonpaths": ["$.first", "$.second"]}"#;
    let file = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
    let mut object: Map<String, Value> =
        serde_json::from_slice(file).map_err(|cause| format!("is not one JSON object ({cause}); {SHAPE}"))?;
    let paths = object.remove("jsonpaths").map(serde_json::from_value).transpose();
    paths.map_err(|_| format!("does not list its paths as strings; {SHAPE}"))
}

fn parse(path: &str) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    let mut rest = path.trim().strip_prefix('$');
    while let Some(text) = rest.filter(|text| !text.is_empty() && steps.len() < MAX_STEPS) {
        rest = step(text).map(|(step, rest)| {
            steps.push(step);
            rest
        });
    }
    if rest == Some("") {
        return Ok(steps);
    }
    let fix =
        format!("a path is $ and up to {MAX_STEPS} steps such as .name, ['name'] or [0], with no wildcard or filter");
    Err(format!("has the invalid path {}; {fix}", excerpt(path)))
}

fn step(text: &str) -> Option<(Step, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        let is_name = !matches!(name, "" | "*") && !name.contains(['\'', ']']);
        return is_name.then(|| (Step::Key(name.to_owned()), rest));
    }
    let text = text.strip_prefix('[')?.trim_start();
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '\'' | '"')) else {
        let (index, rest) = text.split_once(']')?;
        return Some((Step::Index(index.trim().parse().ok()?), rest));
    };
    let (mut name, mut characters) = (String::new(), text[1..].chars());
    loop {
        match characters.next()? {
            '\\' => name.push(characters.next()?),
            last if last == quote => break,
            other => name.push(other),
        }
    }
    Some((Step::Key(name), characters.as_str().trim_start().strip_prefix(']')?))
}

//! Where statements run: in this process over a folder or a bucket, or on a deployed stack.

use std::env;

use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::bill::Prices;
use mayfly_warehouse::{Options, Warehouse};

/// clap does not read the first two from the environment, because a flag must beat the other one's variable too.
#[derive(clap::Args)]
#[command(next_help_heading = "Where statements run")]
pub struct DestinationArgs {
    /// Run here, over this folder or s3://BUCKET/PREFIX [env: MAYFLY_WAREHOUSE] [default: ./warehouse]
    #[arg(short, long, global = true, value_name = "LOCATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    warehouse: Option<String>,
    /// Send statements to this stack, with the token in MAYFLY_TOKEN [env: MAYFLY_ENDPOINT]
    #[arg(long, global = true, value_name = "URL")]
    endpoint: Option<String>,
    /// Memory for running here, such as 512MB or 4GB [env: MAYFLY_MEMORY_LIMIT] [default: the machine's]
    #[arg(long, global = true, value_name = "SIZE")]
    memory_limit: Option<String>,
}

pub enum Destination {
    Embedded(Embedded),
    Stack { endpoint: String, token: String },
}

pub struct Embedded {
    pub location: String,
    pub memory_bytes: Option<u64>,
}

impl Embedded {
    /// Reads nothing yet. With `create`, the first statement makes the warehouse if there is none.
    pub async fn open(self, create: bool) -> Result<Warehouse> {
        let Self { location, memory_bytes } = self;
        Warehouse::unchecked(
            &location,
            Options { create, memory_bytes, prices: Prices::from_env()?, ..Options::default() },
        )
        .await
    }
}

const DEFAULT_WAREHOUSE: &str = "./warehouse";

impl DestinationArgs {
    pub fn resolve(self) -> Result<Destination> {
        let endpoint = match (&self.warehouse, &self.endpoint) {
            (Some(_), Some(_)) => return Err(invalid("give -w or --endpoint, not both")),
            (Some(_), None) => None,
            (None, Some(endpoint)) => Some(endpoint.clone()),
            (None, None) => match (variable("MAYFLY_WAREHOUSE")?, variable("MAYFLY_ENDPOINT")?) {
                (Some(_), Some(_)) => {
                    return Err(invalid(
                        "MAYFLY_WAREHOUSE and MAYFLY_ENDPOINT are both set; choose with -w or --endpoint",
                    ));
                }
                (_, endpoint) => endpoint,
            },
        };
        let Some(endpoint) = endpoint else { return self.embedded().map(Destination::Embedded) };
        if self.memory_limit.is_some() {
            return Err(invalid("--memory-limit applies only with -w: a stack's functions have their own memory"));
        }
        let token = variable("MAYFLY_TOKEN")?.ok_or_else(|| {
            let message = "MAYFLY_TOKEN is not set; set it to the token that `mayfly deploy` printed";
            Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        })?;
        Ok(Destination::Stack { endpoint, token })
    }

    /// For a command that runs no statements. Ignoring the flags would let it act on another stack than was meant.
    pub fn none(self) -> Result<()> {
        match self.warehouse.or(self.endpoint).or(self.memory_limit) {
            Some(_) => Err(invalid("-w, --endpoint and --memory-limit do not apply here; name the stack with --stack")),
            None => Ok(()),
        }
    }

    /// For a command that only this process can run, on data that matters: it must not take `./warehouse` for the
    /// stack that the environment names.
    pub fn only_embedded(self) -> Result<Embedded> {
        if self.warehouse.is_none() && variable("MAYFLY_WAREHOUSE")?.is_none() && variable("MAYFLY_ENDPOINT")?.is_some()
        {
            return Err(invalid("this command runs only in this process; name the stack's warehouse with -w s3://..."));
        }
        self.embedded()
    }

    /// For a command that runs in this process over the warehouse of the stack that `--stack` names.
    pub fn of_stack(self) -> Result<Embedded> {
        if self.warehouse.is_some() {
            return Err(invalid("give -w or --stack, not both: a stack has its own warehouse"));
        }
        self.embedded()
    }

    /// For a command that runs only in this process.
    pub fn embedded(self) -> Result<Embedded> {
        if self.endpoint.is_some() {
            return Err(invalid("this command runs only in this process; use -w instead of --endpoint"));
        }
        let or_variable = |flag: Option<String>, name| if flag.is_some() { Ok(flag) } else { variable(name) };
        Ok(Embedded {
            location: or_variable(self.warehouse, "MAYFLY_WAREHOUSE")?.unwrap_or_else(|| DEFAULT_WAREHOUSE.to_owned()),
            memory_bytes: or_variable(self.memory_limit, "MAYFLY_MEMORY_LIMIT")?.as_deref().map(bytes).transpose()?,
        })
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(env::VarError::NotUnicode(_)) => Err(invalid(format!("{name} is not UTF-8 text"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

/// Units are powers of 1,024. A bare number is refused: it could as well be meant as megabytes.
fn bytes(size: &str) -> Result<u64> {
    let (number, unit) = size.split_at(size.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(size.len()));
    let unit_bytes = match unit.trim().to_ascii_uppercase().as_str() {
        "B" => Some(1u64),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        "T" | "TB" | "TIB" => Some(1 << 40),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit_bytes).map(|(number, unit)| (number * unit as f64) as u64);
    bytes
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| invalid(format!("the memory limit \"{size}\" is not a size such as 512MB or 4GB")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

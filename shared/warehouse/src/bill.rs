//! What a statement used, and what that costs. There is no minimum, and idle time uses nothing.

use std::ops::AddAssign;
use std::time::Duration;

use mayfly_catalog::{Error, Requests, Result, SqlState};
use serde::{Deserialize, Serialize};

/// Dollars for one of each thing in a [`Usage`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    pub gb_second: f64,
    pub disk_gb_second: f64,
    pub invocation: f64,
    pub transition: f64,
    pub s3_get: f64,
    pub s3_put: f64,
    pub gateway_request: f64,
    /// It is on no bill, and gives the cost in `sys_table_storage`.
    pub storage_gb_month: f64,
    /// What users pay instead. They are on no bill, and serve only to compare.
    pub athena_tb: f64,
    pub redshift_rpu_hour: f64,
}

/// AWS's list prices in us-east-1.
impl Default for Prices {
    fn default() -> Self {
        Self {
            gb_second: if cfg!(target_arch = "aarch64") { 0.000_013_333_4 } else { 0.000_016_666_7 },
            disk_gb_second: 0.000_000_030_9,
            invocation: 0.20 / 1e6,
            transition: 25.0 / 1e6,
            s3_get: 0.0004 / 1e3,
            s3_put: 0.005 / 1e3,
            gateway_request: 3.50 / 1e6,
            storage_gb_month: 0.023,
            athena_tb: 5.0,
            redshift_rpu_hour: 0.375,
        }
    }
}

impl Prices {
    /// The default prices, but for those in the JSON object `MAYFLY_PRICES`.
    pub fn from_env() -> Result<Self> {
        std::env::var("MAYFLY_PRICES").map_or(Ok(Self::default()), |json| Self::parse(&json))
    }

    /// The default prices, but for those in a JSON object.
    pub fn parse(json: &str) -> Result<Self> {
        let invalid = |cause: String| Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("bad prices: {cause}"));
        let given: serde_json::Map<_, _> = serde_json::from_str(json).map_err(|cause| invalid(cause.to_string()))?;
        if let Some((name, _)) = given.iter().find(|(_, price)| price.as_f64().is_none_or(|price| price < 0.0)) {
            return Err(invalid(format!("{name} must be a number of dollars, zero or more")));
        }
        serde_json::from_value(given.into()).map_err(|cause| invalid(cause.to_string()))
    }

    pub fn bill(&self, usage: Usage) -> Bill {
        let cost_usd = usage.gb_seconds * self.gb_second
            + usage.disk_gb_seconds * self.disk_gb_second
            + usage.invocations as f64 * self.invocation
            + usage.transitions as f64 * self.transition
            + usage.s3_gets as f64 * self.s3_get
            + usage.s3_puts as f64 * self.s3_put
            + usage.gateway_requests as f64 * self.gateway_request;
        Bill { cost_usd, usage }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bill {
    pub cost_usd: f64,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub function_ms: u64,
    /// Function time multiplied by memory.
    pub gb_seconds: f64,
    /// Function time multiplied by the part of its disk that is not free.
    pub disk_gb_seconds: f64,
    pub invocations: u64,
    pub transitions: u64,
    pub s3_gets: u64,
    /// PUT and LIST requests, which cost the same.
    pub s3_puts: u64,
    pub gateway_requests: u64,
    /// Statements that the result cache answered. They have no price.
    #[serde(default)]
    pub result_cache_hits: u64,
}

impl Usage {
    /// What one invocation of `function` uses by running for `elapsed` and making `requests`.
    pub fn of_invocation(function: Function, elapsed: Duration, requests: Requests) -> Self {
        Self { invocations: 1, ..Self::of_work(function, elapsed, requests) }
    }

    /// The same for a part of an invocation.
    pub fn of_work(function: Function, elapsed: Duration, requests: Requests) -> Self {
        let function_ms = elapsed.as_micros().div_ceil(1000) as u64;
        let gb_seconds = |mb: u64| (mb * function_ms) as f64 / (1024.0 * 1000.0);
        Self {
            function_ms,
            gb_seconds: gb_seconds(function.memory_mb),
            disk_gb_seconds: gb_seconds(function.disk_mb.saturating_sub(FREE_DISK_MB)),
            s3_gets: requests.gets,
            s3_puts: requests.puts,
            ..Self::default()
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.function_ms += other.function_ms;
        self.gb_seconds += other.gb_seconds;
        self.disk_gb_seconds += other.disk_gb_seconds;
        self.invocations += other.invocations;
        self.transitions += other.transitions;
        self.s3_gets += other.s3_gets;
        self.s3_puts += other.s3_puts;
        self.gateway_requests += other.gateway_requests;
        self.result_cache_hits += other.result_cache_hits;
    }
}

/// The size of a Lambda function.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub memory_mb: u64,
    pub disk_mb: u64,
}

impl Function {
    /// A function with the disk that Lambda gives for nothing.
    pub fn with_memory_mb(memory_mb: u64) -> Self {
        Self { memory_mb, disk_mb: FREE_DISK_MB }
    }
}

const FREE_DISK_MB: u64 = 512;

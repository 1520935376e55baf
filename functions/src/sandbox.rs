//! What a function's process keeps between invocations.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use lambda_runtime::{Context, Error};
use mayfly_warehouse::bill::{Function, Prices};
use mayfly_warehouse::execution::{Executor, Invocation, Settings};
use mayfly_warehouse::journal::Entry;
use mayfly_warehouse::{Options, Warehouse};

/// Work stops this long before Lambda would end it, so that what happened can be recorded.
const TIME_TO_REPORT: Duration = Duration::from_secs(8);
/// Of `starttime` in a process's `stat`, after its name.
const START_FIELD: usize = 19;

pub struct Sandbox {
    pub warehouse: Warehouse,
    pub settings: Settings,
    /// Lambda charges for starting the process, so the first invocation is billed for it.
    unbilled_start: Mutex<Duration>,
}

impl Sandbox {
    pub async fn start() -> Result<Self, Error> {
        let function =
            Function { memory_mb: setting("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")?, disk_mb: setting("MAYFLY_DISK_MB")? };
        let options = Options {
            create: false,
            memory_bytes: Some(function.memory_mb << 20),
            local_files: false,
            auto_fanout: true,
            prices: Prices::from_env()?,
            on_entry: Some(log),
            ..Options::default()
        };
        let warehouse = Warehouse::unchecked(&setting::<String>("MAYFLY_WAREHOUSE")?, options).await?;
        let settings = Settings { function, revision: setting("MAYFLY_REVISION")?, ..Settings::default() };
        Ok(Self { warehouse, settings, unbilled_start: Mutex::new(process_age().unwrap_or_default()) })
    }

    pub fn invocation(&self, context: &Context) -> Invocation {
        let start = self.unbilled_start.lock().map(|mut start| std::mem::take(&mut *start)).unwrap_or_default();
        let left = context.deadline().duration_since(SystemTime::now()).unwrap_or_default();
        let now = Instant::now();
        Invocation { started: now - start, deadline: now + left.saturating_sub(TIME_TO_REPORT) }
    }

    pub fn executor(&self, context: &Context) -> Executor {
        Executor::new(&self.warehouse, &self.settings, self.invocation(context))
    }
}

/// With the loading of the program, which comes before `main`. Linux counts it in hundredths of a second.
fn process_age() -> Option<Duration> {
    let number = |text: &str, place| text.split_whitespace().nth(place)?.parse::<f64>().ok();
    let started = number(std::fs::read_to_string("/proc/self/stat").ok()?.rsplit_once(')')?.1, START_FIELD)?;
    Duration::try_from_secs_f64(number(&std::fs::read_to_string("/proc/uptime").ok()?, 0)? - started / 100.0).ok()
}

/// Functions are named `STACK-HANDLER`.
fn log(entry: &Entry) {
    let function = std::env::var("AWS_LAMBDA_FUNCTION_NAME").unwrap_or_default();
    println!("{}", entry.log_line(function.rsplit_once('-').unwrap_or_default().0));
}

/// An environment variable that Lambda or the template sets.
pub fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<T, Error> {
    let text = std::env::var(name).map_err(|cause| format!("{name}: {cause}"))?;
    Ok(text.parse().map_err(|cause| format!("{name}: {cause}"))?)
}

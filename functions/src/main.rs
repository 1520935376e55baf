//! The one binary behind all of the stack's Lambda functions. A function's `Handler` setting says which it is.

mod api;
mod lambda;
mod sandbox;
mod steps;

use lambda_runtime::Error;
use sandbox::{Sandbox, setting};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Error> {
    tracing_subscriber::fmt().json().with_max_level(tracing::Level::WARN).init();
    let runtime = mayfly_warehouse::runtime()?;
    runtime.block_on(async {
        let sandbox = Sandbox::start().await?;
        match setting::<String>("_HANDLER")?.as_str() {
            "api" => api::serve(sandbox).await,
            "plan" => steps::plan(&sandbox).await,
            "work" => steps::work(&sandbox).await,
            "merge" => steps::merge(&sandbox).await,
            "load" => steps::load(&sandbox).await,
            "maintain" => steps::maintain(&sandbox).await,
            other => Err(format!("there is no handler named {other}").into()),
        }
    })
}

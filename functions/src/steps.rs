//! The handlers that the state machines call.

use chrono::{DateTime, Utc};
use lambda_runtime::{Context, Diagnostic, Error, LambdaEvent, run, service_fn};
use mayfly_api::StateMachine;
use mayfly_warehouse::execution::{Executor, Input, Mission, RunId, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lambda::Versions;
use crate::sandbox::{Sandbox, setting};

/// The errors of 40 groups may share one state.
const THROWN_BYTES: usize = 1 << 10;

pub async fn plan(sandbox: &Sandbox) -> Result<(), Error> {
    run(service_fn(|LambdaEvent::<Event> { payload, context }| async move {
        payload.executor(sandbox, &context).plan(payload.into()).await.map_err(thrown)
    }))
    .await
}

pub async fn work(sandbox: &Sandbox) -> Result<(), Error> {
    run(service_fn(|LambdaEvent::<Errand> { payload, context }| async move {
        let executor = sandbox.executor(&context);
        match payload {
            Errand::Lead { mission, functions, entered } => {
                let executor = executor.after_tries(mission.retries, entered);
                executor.lead(mission, &functions).await.map(|report| json!(report)).map_err(thrown)
            }
            Errand::Work(task) => Ok(json!(executor.work(task).await)),
        }
    }))
    .await
}

pub async fn merge(sandbox: &Sandbox) -> Result<(), Error> {
    run(service_fn(|LambdaEvent::<Event> { payload, context }| async move {
        payload.executor(sandbox, &context).merge(payload.into()).await.map_err(thrown)
    }))
    .await
}

pub async fn maintain(sandbox: &Sandbox) -> Result<(), Error> {
    run(service_fn(|LambdaEvent::<Event> { payload, context }| async move {
        sandbox.executor(&context).maintain(payload.into()).await.map_err(thrown)
    }))
    .await
}

/// The load machine's step. EventBridge calls it too, with the timer's events, S3's and those of stopped queries.
pub async fn load(sandbox: &Sandbox) -> Result<(), Error> {
    let machine = &StateMachine::new(setting("MAYFLY_STATE_MACHINE")?).await;
    run(service_fn(|LambdaEvent::<Value> { payload, context }| async move {
        let executor = sandbox.executor(&context);
        match Event::deserialize(&payload) {
            Ok(step) => executor.load(step.into(), machine).await.map(Some),
            Err(_) => executor.wake(payload, machine).await.map(|()| None),
        }
        .map_err(thrown)
    }))
    .await
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Errand {
    Lead { mission: Mission, functions: Versions, entered: DateTime<Utc> },
    Work(Task),
}

#[derive(Deserialize)]
struct Event {
    input: Value,
    execution: String,
    started: DateTime<Utc>,
    retries: u64,
    /// When the state's first try began.
    entered: DateTime<Utc>,
}

impl Event {
    fn executor(&self, sandbox: &Sandbox, context: &Context) -> Executor {
        sandbox.executor(context).after_tries(self.retries, self.entered)
    }
}

impl From<Event> for Input {
    fn from(event: Event) -> Self {
        let own_id = RunId::of_execution(&event.execution, event.started);
        Self { state: event.input, own_id, retries: event.retries }
    }
}

fn thrown(mut error: mayfly_catalog::Error) -> Diagnostic {
    error.message.truncate(error.message.floor_char_boundary(THROWN_BYTES));
    Diagnostic { error_type: error.state.to_string(), error_message: error.message }
}

//! The API on a loopback port, with a stand-in for the state machine that a test can drive step by step.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use mayfly_api::{Access, Api, TokenHash, new_token};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::execution::{Executor, Input, Invocation, RunId, Scheduler, Settings};
use mayfly_warehouse::{Options, Warehouse};
use serde_json::{Value, json};

use super::account::Account;
use super::client::{Client, PATIENCE, numbers};

pub struct Rig {
    pub client: Client,
    pub machine: Machine,
    folder: tempfile::TempDir,
}

/// What happens to a run that the API hands over.
#[derive(Clone, Copy)]
pub enum Handover {
    Runs,
    WaitsForTheTest,
    Fails,
}

impl Rig {
    /// Its warehouse has the `numbers` table `t`.
    pub async fn start(handover: Handover) -> Self {
        Self::start_with(handover, unhurried(), Options::default()).await
    }

    pub async fn start_with(handover: Handover, settings: Settings, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { create: true, ..options };
        let warehouse = Warehouse::open(folder.path().to_str().unwrap(), options).await.unwrap();
        let setup = Machine::on(warehouse, handover);
        assert_eq!(setup.finish(json!({"sql": numbers("t")})).await["next"], "finish");

        let machine = Machine { settings: settings.clone(), own_id: RunId::random(), ..setup };
        let (token, warehouse) = (new_token(), machine.warehouse.clone());
        let api = Api {
            warehouse,
            settings,
            access: Access::Token(TokenHash::of(&token)),
            scheduler: Arc::new(machine.clone()),
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, api.router().layer(from_fn(gateway))).into_future());
        Self { client: Client { endpoint, token }, machine, folder }
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.path().join(key)
    }

    /// Makes it as if the function had died just before it wrote this object of the run.
    pub fn lose(&self, id: impl ToString, name: &str) {
        std::fs::remove_file(self.path(&format!("work/{}/{name}", id.to_string().trim_matches('"')))).unwrap();
    }

    /// Moves a time in an object of the run far into the past.
    pub fn backdate(&self, id: &Value, name: &str, pointer: &str) {
        let path = self.path(&format!("work/{}/{name}", id.as_str().unwrap()));
        let mut object: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        *object.pointer_mut(pointer).unwrap() = json!("2001-01-01T00:00:00Z");
        std::fs::write(path, object.to_string()).unwrap();
    }

    /// The rows of `t`, counted by a run of its own.
    pub async fn count(&self) -> Value {
        let machine = Machine { settings: unhurried(), own_id: RunId::random(), ..self.machine.clone() };
        machine.finish(json!({"sql": "select count(*) from t"})).await["output"]["rows"][0][0].clone()
    }
}

/// Loses the answer to a request that has the word UNANSWERED.
async fn gateway(request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let is_lost = String::from_utf8_lossy(&body).contains("UNANSWERED");
    let response = next.run(Request::from_parts(parts, body.into())).await;
    if is_lost { StatusCode::BAD_GATEWAY.into_response() } else { response }
}

/// With these, the speed of the computer does not decide where a statement runs.
pub fn unhurried() -> Settings {
    Settings { handover: PATIENCE, step: PATIENCE, ..Settings::default() }
}

#[derive(Clone)]
pub struct Machine {
    pub warehouse: Warehouse,
    pub settings: Settings,
    pub own_id: RunId,
    /// How often each function is called, as if all but its last answer were lost.
    pub tries: u64,
    pub(super) account: Arc<Account>,
    pub(super) handover: Handover,
}

impl Machine {
    pub fn on(warehouse: Warehouse, handover: Handover) -> Self {
        Self { warehouse, settings: unhurried(), handover, own_id: RunId::random(), tries: 1, account: Arc::default() }
    }

    pub async fn finish(&self, mut state: Value) -> Value {
        while !matches!(state["next"].as_str(), Some("finish" | "fail")) {
            state = self.step(state).await;
        }
        state
    }

    /// Plan; or a wave and Merge.
    pub async fn step(&self, state: Value) -> Value {
        if state["next"] == "wave" {
            return self.merge(self.wave(state).await).await;
        }
        self.call(|executor, retries| executor.plan(self.input(&state, retries))).await
    }

    /// The Map. An item that is throttled or killed is caught at once, as if it had used up its tries.
    pub async fn wave(&self, mut state: Value) -> Value {
        let item = async |group: &Value| match self.account.admit_leader() {
            Ok(_place) => self.lead(&state, group).await,
            Err(name) => json!({"caught": {"Error": name, "Cause": ""}, "ended": chrono::Utc::now()}),
        };
        let groups = state["groups"].as_array().unwrap();
        assert!(groups.len() <= 40, "an inline Map runs no more at once");
        state["reports"] = futures::future::join_all(groups.iter().map(item)).await.into();
        assert!(state.to_string().len() < 256 << 10, "Step Functions could not hold this state");
        state
    }

    pub async fn lead(&self, state: &Value, group: &Value) -> Value {
        let mission = |retries| json!({"id": state["id"], "until": state["until"], "group": group, "retries": retries});
        self.call(|executor, retries| executor.lead(serde_json::from_value(mission(retries)).unwrap(), self)).await
    }

    pub async fn merge(&self, state: Value) -> Value {
        self.call(|executor, retries| executor.merge(self.input(&state, retries))).await
    }

    /// One step of the maintain state machine, and the large chores that it asks for.
    pub async fn maintain(&self, state: &Value, retries: u64) -> Value {
        let state = json!(self.executor(PATIENCE).maintain(self.input(state, retries)).await.unwrap());
        assert!(state["next"] != "maintain" || state.to_string().len() < 300, "{state}");
        for run in state["runs"].as_array().into_iter().flatten() {
            self.finish(run.clone()).await;
        }
        state
    }

    /// What Catch leads to when the step that was given `state` crashed at every try.
    pub async fn crash(&self, mut state: Value) -> Value {
        state["caught"] = json!({"Error": "Runtime.ExitError", "Cause": r#"{"errorMessage": "signal: killed"}"#});
        self.merge(state).await
    }

    pub fn executor(&self, time: Duration) -> Executor {
        Executor::new(&self.warehouse, &self.settings, Invocation::lasting(time))
    }

    pub fn input(&self, state: &Value, retries: u64) -> Input {
        Input { state: state.clone(), own_id: self.own_id, retries }
    }

    async fn call<F: Future<Output = Result<impl serde::Serialize>>>(
        &self,
        step: impl Fn(Executor, u64) -> F,
    ) -> Value {
        let mut result = Value::Null;
        for retries in 0..self.tries {
            result = serde_json::to_value(step(self.executor(PATIENCE), retries).await.unwrap()).unwrap();
        }
        assert!(result.to_string().len() < 256 << 10, "Step Functions could not hold this state");
        result
    }
}

#[async_trait]
impl Scheduler for Machine {
    async fn start(&self, id: RunId) -> Result<()> {
        let machine = self.clone();
        match self.handover {
            Handover::Runs => drop(tokio::spawn(async move { machine.finish(json!({"id": id})).await })),
            Handover::WaitsForTheTest => {}
            Handover::Fails => return Err(Error::new(SqlState::SYSTEM_ERROR, "the state machine did not start")),
        }
        Ok(())
    }
}

//! What the tests do to LocalStack beside calling our API.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::api::client::{Client, PATIENCE, http};

pub struct Emulator {
    /// For the stack that `up` deployed.
    pub client: Client,
    /// Holds its log, its process id and the package.
    pub folder: PathBuf,
    url: String,
    _alone: MutexGuard<'static, ()>,
}

/// An execution that has ended.
pub struct Execution {
    pub description: Value,
    pub events: Vec<Value>,
}

impl Emulator {
    /// Waits until no other test is using it: one of them kills workers.
    pub async fn take() -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        let exported = |name| std::env::var(name).expect("first run: eval \"$(infra/localstack/up)\"");
        let (url, endpoint) = (exported("AWS_ENDPOINT_URL"), exported("MAYFLY_ENDPOINT"));
        assert!(url.starts_with("http://127.0.0.1:") && endpoint.starts_with(&url), "{endpoint} is not LocalStack");
        let client = Client { endpoint, token: exported("MAYFLY_TOKEN") };
        Self { client, folder: exported("MAYFLY_LOCALSTACK").into(), url, _alone: TURN.lock().await }
    }

    /// Makes a bucket or, if `path` has a key, an object.
    pub async fn put(&self, path: &str, bytes: Vec<u8>) {
        self.request(Method::PUT, "s3", path).body(bytes).send().await.unwrap().error_for_status().unwrap();
    }

    /// The configuration of a function, if there is one of that name.
    pub async fn function(&self, name: &str) -> Option<Value> {
        let request = self.request(Method::GET, "lambda", &format!("2015-03-31/functions/{name}/configuration"));
        let response = request.send().await.unwrap();
        if response.status() == 404 { None } else { Some(response.error_for_status().unwrap().json().await.unwrap()) }
    }

    /// Limits how many of a function may run at once, or lifts the limit.
    pub async fn reserve(&self, function: &str, concurrency: Option<usize>) {
        let path = format!("2017-10-31/functions/{function}/concurrency");
        let request = match concurrency {
            Some(most) => {
                self.request(Method::PUT, "lambda", &path).json(&json!({"ReservedConcurrentExecutions": most}))
            }
            None => self.request(Method::DELETE, "lambda", &path),
        };
        request.send().await.unwrap().error_for_status().unwrap();
    }

    /// Starts a state machine as its console would, and returns the execution's name.
    pub async fn start_machine(&self, machine: &str, input: Value) -> String {
        let (name, arn) = (unique("typed"), format!("{STATES}:stateMachine:{machine}"));
        self.states("StartExecution", json!({"stateMachineArn": arn, "name": name, "input": input.to_string()})).await;
        name
    }

    pub async fn run_machine(&self, machine: &str, input: Value) -> Execution {
        self.ended_on(machine, &self.start_machine(machine, input).await).await
    }

    /// An execution of a stack's query state machine.
    pub async fn ended(&self, stack: &str, name: &str) -> Execution {
        self.ended_on(&format!("{stack}-query"), name).await
    }

    /// The location of the warehouse of the stack that `up` deployed.
    pub async fn warehouse(&self) -> String {
        let function = self.function("mayfly-plan").await.unwrap();
        function["Environment"]["Variables"]["MAYFLY_WAREHOUSE"].as_str().unwrap().to_owned()
    }

    /// Waits for an execution that something else starts.
    pub async fn first_execution(&self, machine: &str) -> Execution {
        let (arn, started) = (json!({"stateMachineArn": format!("{STATES}:stateMachine:{machine}")}), Instant::now());
        loop {
            if let Some(first) =
                self.states("ListExecutions", arn.clone()).await["executions"].as_array().unwrap().last()
            {
                return self.ended_on(machine, first["name"].as_str().unwrap()).await;
            }
            assert!(started.elapsed() < PATIENCE, "nothing started {machine}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn ended_on(&self, machine: &str, name: &str) -> Execution {
        let execution = json!({"executionArn": format!("{STATES}:execution:{machine}:{name}")});
        let started = Instant::now();
        loop {
            let description = self.states("DescribeExecution", execution.clone()).await;
            if description["status"] != "RUNNING" {
                let history = self.states("GetExecutionHistory", execution).await;
                return Execution { description, events: history["events"].as_array().unwrap().clone() };
            }
            assert!(started.elapsed() < PATIENCE, "{description}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    pub async fn execute(&self, sql: &str) -> Execution {
        self.run_machine("mayfly-query", json!({"sql": sql})).await
    }

    pub fn worker_processes(&self) -> Vec<String> {
        self.processes("work")
    }

    /// The process of every invocation of the functions whose names start so, oldest first.
    pub fn processes(&self, function: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join("log")).unwrap();
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let process = |line: &str| {
            let (name, process) = line.split_once(" is running in process ")?;
            name.contains(&format!(" mayfly-{function}")).then(|| process.to_owned())
        };
        lines.filter_map(process).collect()
    }

    /// Waits for an invocation of a worker beyond the first `seen`, and returns its process.
    pub async fn next_worker(&self, seen: usize) -> String {
        let started = Instant::now();
        loop {
            if let Some(process) = self.worker_processes().get(seen) {
                return process.clone();
            }
            assert!(started.elapsed() < PATIENCE, "no worker was called");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Kills a process, if this LocalStack started it.
    pub fn kill(&self, process: &str) {
        let run = |program, arguments: &[&str]| std::process::Command::new(program).args(arguments).output().unwrap();
        let parent = String::from_utf8(run("ps", &["-o", "ppid=", "-p", process]).stdout).unwrap();
        if parent.trim() == std::fs::read_to_string(self.folder.join("pid")).unwrap().trim() {
            run("kill", &["-KILL", process]);
        }
    }

    /// The messages that CloudWatch's FilterLogEvents gives.
    pub async fn logs(&self, filter: Value) -> Vec<String> {
        let found = self.call("logs", "Logs_20140328.FilterLogEvents", filter).await;
        found["events"].as_array().unwrap().iter().map(|event| event["message"].as_str().unwrap().into()).collect()
    }

    pub async fn states(&self, action: &str, body: Value) -> Value {
        self.call("states", &format!("AWSStepFunctions.{action}"), body).await
    }

    pub async fn call(&self, service: &str, target: &str, body: Value) -> Value {
        let request = self.request(Method::POST, service, "").header("Content-Type", "application/x-amz-json-1.0");
        let request = request.header("X-Amz-Target", target).body(body.to_string());
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    /// LocalStack checks no signature, but finds the service in it.
    fn request(&self, method: Method, service: &str, path: &str) -> RequestBuilder {
        let scope = format!("test/20260101/us-east-1/{service}/aws4_request");
        let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        http().request(method, format!("{}/{path}", self.url)).header("Authorization", signature)
    }
}

pub const STATES: &str = "arn:aws:states:us-east-1:000000000000";

impl Execution {
    pub fn output(&self) -> Value {
        assert_eq!(self.description["status"], "SUCCEEDED", "{}", self.description);
        serde_json::from_str(self.description["output"].as_str().unwrap()).unwrap()
    }

    /// How many events have a type that ends in `suffix`.
    pub fn count(&self, suffix: &str) -> usize {
        self.events.iter().filter(|event| event["type"].as_str().unwrap().ends_with(suffix)).count()
    }
}

/// A name that no earlier run of the tests has left on this LocalStack.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{:08x}", rand::random::<u32>())
}

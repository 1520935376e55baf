//! A client of the HTTP API, written from docs/http-api.md.

use std::process::Output;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

/// Only so that a broken test ends.
pub const PATIENCE: Duration = Duration::from_secs(600);
const LAMBDA_PAYLOAD_BYTES: usize = 6 << 20;

#[derive(Clone)]
pub struct Client {
    pub endpoint: String,
    pub token: String,
}

/// Everything that a request gave.
pub struct Results {
    /// The last answer.
    pub answer: Value,
    /// One for each statement, with the rows of all its pages.
    pub statements: Vec<Value>,
}

/// Requests that each continue the session of the one before.
pub struct Conversation {
    client: Client,
    token: Value,
}

impl Client {
    pub fn conversation(&self) -> Conversation {
        Conversation { client: self.clone(), token: Value::Null }
    }

    pub async fn send(&self, method: Method, path: &str, body: String) -> (u16, Value) {
        let request = http().request(method, format!("{}{path}", self.endpoint)).body(body);
        let request = if self.token.is_empty() { request } else { request.bearer_auth(&self.token) };
        let response = request.send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        assert!(json!({"body": text}).to_string().len() < LAMBDA_PAYLOAD_BYTES, "Lambda could not return this answer");
        (status, serde_json::from_str(&text).unwrap_or_else(|_| panic!("{status}: {text}")))
    }

    pub async fn post(&self, sql: &str) -> Value {
        self.conversation().post(sql).await
    }

    pub async fn get(&self, id: &Value) -> Value {
        self.served(Method::GET, &path(id), String::new()).await
    }

    pub async fn delete(&self, id: &Value) -> Value {
        self.served(Method::DELETE, &path(id), String::new()).await
    }

    /// Runs a script that must succeed.
    pub async fn run(&self, sql: &str) -> Results {
        self.conversation().run(sql).await
    }

    pub async fn follow(&self, mut answer: Value) -> Results {
        let (mut statements, mut rows, mut wide_row) = (Vec::new(), Vec::new(), String::new());
        let started = Instant::now();
        loop {
            let parts = std::mem::take(answer["results"].as_array_mut().unwrap());
            let idle = parts.is_empty();
            for mut part in parts {
                assert_eq!(part["statement"], statements.len());
                rows.append(part["rows"].as_array_mut().unwrap());
                wide_row += part["fragment"]["text"].as_str().unwrap_or_default();
                if part["fragment"]["last"] == true {
                    rows.push(serde_json::from_str(&std::mem::take(&mut wide_row)).unwrap());
                }
                if part["more"] == false {
                    part["rows"] = std::mem::take(&mut rows).into();
                    statements.push(part);
                }
            }
            let Some(next) = answer["next"].as_str() else { return Results { answer, statements } };
            assert!(started.elapsed() < PATIENCE, "still running: {answer}");
            if idle {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            answer = self.served(Method::GET, &format!("{}?page={next}", path(&answer["id"])), String::new()).await;
        }
    }

    /// Runs `mayfly sql` against the endpoint.
    pub fn command(&self, format: &str, sql: &str) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_mayfly"));
        command.args(["sql", "--endpoint", &self.endpoint, "--format", format, "-c", sql]);
        command.env("MAYFLY_TOKEN", &self.token).kill_on_drop(true);
        command
    }

    async fn served(&self, method: Method, path: &str, body: String) -> Value {
        let (status, answer) = self.send(method, path, body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }
}

impl Conversation {
    pub async fn post(&self, sql: &str) -> Value {
        self.client.served(Method::POST, "/v1/statements", json!({"sql": sql, "session": self.token}).to_string()).await
    }

    pub async fn follow(&mut self, answer: Value) -> Results {
        let results = self.client.follow(answer).await;
        self.token = results.answer["session"].clone();
        results
    }

    pub async fn try_run(&mut self, sql: &str) -> Results {
        self.follow(self.post(sql).await).await
    }

    pub async fn run(&mut self, sql: &str) -> Results {
        let results = self.try_run(sql).await;
        assert_eq!(results.answer["status"], "finished", "{sql:.200}: {}", results.answer["error"]);
        results
    }

    /// Returns the last answer.
    pub async fn fails(&mut self, sql: &str) -> Value {
        let answer = self.try_run(sql).await.answer;
        assert_eq!(answer["status"], "failed", "{sql}");
        answer
    }
}

impl Results {
    /// Those of the last statement.
    pub fn rows(&self) -> &Value {
        &self.statements.last().unwrap()["rows"]
    }

    pub fn tags(&self) -> Vec<&str> {
        self.statements.iter().map(|statement| statement["tag"].as_str().unwrap()).collect()
    }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap()
}

/// What a command that must have succeeded printed.
pub fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A script that makes the table `name` with the integers `n` from 1 to 12, in four files.
pub fn numbers(name: &str) -> String {
    let insert = |n| format!("insert into {name} values ({n}), ({n} + 1), ({n} + 2);");
    format!("create table {name} (n int); {}", [1, 4, 7, 10].map(insert).concat())
}

/// A script that makes a table of the numbers from 1 to `files`, each in a file of its own.
pub fn scattered(name: &str, files: usize) -> String {
    let inserts = (1..=files).map(|n| format!("insert into {name} values ({n});"));
    format!("create table {name} (n int); {}", inserts.collect::<String>())
}

/// A query that counts the rows of `copies` joined copies of a `numbers` table, and has to visit each.
pub fn slow_count(table: &str, copies: usize) -> String {
    let each = |text: &dyn Fn(usize) -> String, separator| (0..copies).map(text).collect::<Vec<_>>().join(separator);
    let (tables, sum) = (each(&|i| format!("{table} t{i}"), ", "), each(&|i| format!("t{i}.n"), " + "));
    format!("select count(*) from {tables} where {sum} > 0")
}

/// Checks that rows far over 6 MB arrive whole: many of them, and a single one. The text is the worst to escape.
pub async fn check_large_results(client: &Client, schema: &str) {
    let text = "\"é\"\"".repeat(12_000);
    let (texts, counter) = (format!("{schema}.texts"), format!("{schema}.counter"));
    client.run(&format!("create schema {schema}; {}", numbers(&counter))).await;
    client.run(&format!("create table {texts} (t varchar(65535)); insert into {texts} values ('{text}')")).await;

    let long =
        client.run(&format!("select a.n * 100 + b.n, t from {texts}, {counter} a, {counter} b order by 1")).await;
    let keys = (1..=12).flat_map(|a| (1..=12).map(move |b| a * 100 + b));
    assert!(*long.rows() == keys.map(|key| json!([key.to_string(), text])).collect::<Value>());

    let columns = (0..110).map(|i| format!("t as t{i}")).collect::<Vec<_>>().join(", ");
    let sql = format!("select n, {columns} from {texts}, {counter} where n < 3 order by n");
    let row = |n| [vec![n], vec![text.as_str(); 110]].concat();
    let wide = json!([row("1"), row("2")]);
    assert!(*client.run(&sql).await.rows() == wide);
    let line = printed(client.command("json", &sql).output().await.unwrap());
    assert!(serde_json::from_str::<Value>(&line).unwrap()["rows"] == wide);
}

fn path(id: &Value) -> String {
    format!("/v1/statements/{}", id.as_str().unwrap())
}

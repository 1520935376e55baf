//! The Redshift Data API, over the same runs as `/v1`. docs/data-api.md describes it.
//!
//! ```text
//! work/STATEMENT/request.json   what was asked, beside the run's own objects
//! work/SESSION/session.json     a kept session's last statement
//! work/OWNER_AND_DAY/...        an empty object for each of those, by which they are listed
//! ```

mod execute;
mod fault;
mod index;
mod metadata;
mod request;
mod results;
mod script;
mod sessions;
mod signature;
mod status;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use fault::{Fault, Result, invalid};
use mayfly_catalog::{Error, User};
use mayfly_dialect::check_database;
use mayfly_warehouse::Session;
use mayfly_warehouse::execution::{Executor, Invocation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Api;

const CONTENT_TYPE: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/x-amz-json-1.1")];
const LONGEST_WAIT_SECONDS: u64 = 30;

/// One request whose signature holds.
struct Call<'a> {
    api: &'a Api,
    /// The owner of the key.
    caller: Arc<User>,
    executor: Executor,
}

/// Where a request says that it runs. There is one warehouse, so the names of clusters and secrets are only given back.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Target {
    cluster_identifier: Option<String>,
    workgroup_name: Option<String>,
    secret_arn: Option<String>,
    db_user: Option<String>,
    database: Option<String>,
}

pub(crate) async fn serve(State(api): State<Arc<Api>>, request: Request) -> Response {
    match answer(&api, request).await {
        Ok(mut answer) => {
            drop_nulls(&mut answer);
            (CONTENT_TYPE, answer.to_string()).into_response()
        }
        Err(fault) => fault.into_response(),
    }
}

async fn answer(api: &Api, request: Request) -> Result<Value> {
    let (caller, target, body) = signature::verify(&api.warehouse, request).await?;
    let executor = Executor::new(&api.warehouse, &api.settings, Invocation::lasting(api.settings.run));
    let mut call = Call { api, caller, executor };
    match target.strip_prefix("RedshiftData.").unwrap_or_default() {
        "ExecuteStatement" | "BatchExecuteStatement" => call.execute(parse(&body)?).await,
        "DescribeStatement" => call.describe_statement(parse(&body)?).await,
        "CancelStatement" => call.cancel(parse(&body)?).await,
        "ListStatements" => call.list_statements(parse(&body)?).await,
        "ListSessions" => call.list_sessions(parse(&body)?).await,
        "GetStatementResult" => call.result(parse(&body)?, request::Format::Json).await,
        "GetStatementResultV2" => call.result(parse(&body)?, request::Format::Csv).await,
        "ListDatabases" => call.list_databases(parse(&body)?).await,
        "ListSchemas" => call.list_schemas(parse(&body)?).await,
        "ListTables" => call.list_tables(parse(&body)?).await,
        "DescribeTable" => call.describe_table(parse(&body)?).await,
        _ => Err(Fault::new("UnknownOperationException", format!("there is no operation {target:.100}"))),
    }
}

impl Call<'_> {
    /// Programs bring the names of Redshift's workgroups, so a name that is none of ours selects nothing.
    async fn session(&self, target: &Target) -> Result<Session> {
        target.database.as_deref().map(check_database).transpose()?;
        let mut session = self.session_of_user(target).await?;
        if let Some(name) = &target.workgroup_name
            && self.api.warehouse.has_workgroup(name).await?
        {
            session.set("workgroup", name)?;
        }
        Ok(session)
    }

    /// A new session of the caller or, if that is a superuser, of the user that it names.
    async fn session_of_user(&self, target: &Target) -> Result<Session> {
        let Some(name) = target.db_user.as_ref().filter(|name| **name != self.caller.name) else {
            return Ok(Session::of_user(&self.caller)?);
        };
        if !self.caller.superuser {
            return Err(Fault::new("AccessDeniedException", "only a superuser's key can name another DbUser"));
        }
        let missing = || invalid(format!("the DbUser \"{name:.127}\" does not exist; create it, or leave DbUser out"));
        let user = self.api.warehouse.user(name).await?.ok_or_else(missing)?;
        Ok(Session::of_user(&user)?.opened_by(&self.caller))
    }

    async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let bytes = self.api.warehouse.store().get(key).await?;
        Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose().map_err(Error::internal)?)
    }
}

impl Target {
    fn matches(&self, filter: &Self) -> bool {
        let same = |own: &Option<String>, wanted: &Option<String>| wanted.is_none() || own == wanted;
        same(&self.cluster_identifier, &filter.cluster_identifier)
            && same(&self.workgroup_name, &filter.workgroup_name)
            && same(&self.database, &filter.database)
    }

    /// `answer` with these fields added.
    fn beside(&self, answer: Value) -> Value {
        joined(serde_json::json!(self), answer)
    }
}

fn joined(mut object: Value, other: Value) -> Value {
    if let (Value::Object(fields), Value::Object(others)) = (&mut object, other) {
        fields.extend(others);
    }
    object
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|cause| invalid(format!("the request is malformed: {:.200}", cause.to_string())))
}

fn patience(wait_time_seconds: Option<u64>) -> Duration {
    Duration::from_secs(wait_time_seconds.unwrap_or(0).min(LONGEST_WAIT_SECONDS))
}

/// A page's size. None and 0 ask for the most.
fn page_size(max_results: Option<usize>, most: usize) -> usize {
    max_results.filter(|size| *size > 0).unwrap_or(most).min(most)
}

fn seconds(time: DateTime<Utc>) -> f64 {
    time.timestamp_millis() as f64 / 1e3
}

/// The service model has no nulls: a field without a value is left out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

//! What is kept of an ExecuteStatement or a BatchExecuteStatement.

use chrono::{DateTime, Utc};
use mayfly_dialect::without_secrets;
use mayfly_warehouse::execution::RunId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fault::{Result, invalid, not_found};
use super::{Call, Target, seconds};

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub id: RunId,
    /// The id of the user whose key signed it. Nobody else sees it.
    pub owner: u32,
    pub created: DateTime<Utc>,
    pub session: Option<RunId>,
    /// Where its statements are in the run, which may have a BEGIN and a COMMIT besides.
    pub positions: Vec<usize>,
    pub asked: Asked,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Asked {
    pub sql: Option<String>,
    pub sqls: Option<Vec<String>>,
    pub parameters: Option<Vec<NamedValue>>,
    pub statement_name: Option<String>,
    #[serde(default)]
    pub result_format: Format,
    pub execution_mode: Option<Mode>,
    #[serde(flatten)]
    pub target: Target,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NamedValue {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Mode {
    Transaction,
    AutoCommit,
}

impl Asked {
    /// `statements` are its own, with the parameters' values.
    pub fn hide_secrets(&mut self, statements: &[String]) {
        if statements.iter().any(|sql| without_secrets(sql) != *sql) {
            self.parameters.iter_mut().flatten().for_each(|parameter| parameter.value = "***".into());
            self.sql
                .iter_mut()
                .chain(self.sqls.iter_mut().flatten())
                .for_each(|sql| *sql = without_secrets(sql).into());
        }
    }
}

impl Request {
    pub fn key(id: RunId) -> String {
        format!("work/{id}/request.json")
    }

    pub fn batch(&self) -> &[String] {
        self.asked.sqls.as_deref().unwrap_or_default()
    }

    /// The fields that every answer about it has.
    pub fn heading(&self) -> Value {
        self.asked.target.beside(json!({"Id": self.id, "CreatedAt": seconds(self.created), "SessionId": self.session}))
    }
}

impl Call<'_> {
    pub(super) async fn request(&self, id: RunId) -> Result<Option<Request>> {
        Ok(self.read::<Request>(&Request::key(id)).await?.filter(|request| request.owner == self.caller.id))
    }

    /// Reads `ID` or `ID:NUMBER`. The number names a statement of a batch, and comes back counted from 0.
    pub(super) async fn find(&self, text: &str) -> Result<(Request, Option<usize>)> {
        let (id, number) = text.split_once(':').map_or((text, None), |(id, number)| (id, Some(number)));
        let id = RunId::deserialize(json!(id)).map_err(|_| invalid("the Id is not one that ExecuteStatement gives"))?;
        let missing = || not_found(format!("there is no statement {text:.50}; statements are kept for a day"));
        let request = self.request(id).await?.ok_or_else(missing)?;
        let index =
            |number: &str| number.parse::<usize>().ok()?.checked_sub(1).filter(|it| *it < request.batch().len());
        let index = number.map(|number| index(number).ok_or_else(missing)).transpose()?;
        Ok((request, index))
    }
}

//! A session on a stack, through its HTTP API.

use std::time::{Duration, Instant};

use mayfly_api::{BODY_BYTES, Refusal, Submission};
use mayfly_catalog::{Error, Result, SqlState};
use mayfly_warehouse::execution::{Answer, Page, RunId, Status};
use mayfly_warehouse::{Summary, TransactionStatus};
use reqwest::{Client, Method, StatusCode, Url, header};

use crate::interrupt;
use crate::output::{Spool, Style};

/// The gateway answers within 29 seconds; the rest is for a slow line.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const TRIES: u32 = 6;

pub struct Remote {
    client: Client,
    statements: Url,
    session: Option<RunId>,
    transaction: Option<TransactionStatus>,
    /// A statement was sent and its end was not seen, so `session` and `transaction` may be out of date.
    in_doubt: bool,
}

impl Remote {
    pub fn new(endpoint: &str, token: &str) -> Result<Self> {
        let invalid = |message: String| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        let statements = Url::parse(&format!("{}/v1/statements", endpoint.trim_end_matches('/')));
        let statements = statements.ok().filter(keeps_secrets).ok_or_else(|| {
            invalid(format!("the endpoint {endpoint} must start with https://, or be on this machine"))
        })?;
        let mut bearer = header::HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| invalid("MAYFLY_TOKEN holds characters that no token has".into()))?;
        bearer.set_sensitive(true);
        let headers = [
            (header::AUTHORIZATION, bearer),
            (header::CONTENT_TYPE, header::HeaderValue::from_static("application/json")),
        ];
        let mut client = Client::builder().default_headers(headers.into_iter().collect()).timeout(REQUEST_TIMEOUT);
        if statements.scheme() == "http" {
            client = client.no_proxy();
        }
        let client = client.redirect(reqwest::redirect::Policy::none()).build().map_err(Error::internal)?;
        Ok(Self { client, statements, session: None, transaction: None, in_doubt: false })
    }

    pub fn transaction(&self) -> Option<TransactionStatus> {
        self.transaction
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Frees the session's locks. Its temporary files are left to upkeep, since the API cannot delete.
    pub async fn close(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            return Ok(());
        }
        self.execute("ROLLBACK", &mut Spool::new(Style::default())).await.map(drop)
    }

    /// Runs one statement. Ctrl-C cancels it, and still waits to learn how it ended.
    pub async fn execute(&mut self, sql: &str, spool: &mut Spool) -> Result<Summary> {
        interrupt::check()?;
        let answer = match (self.submit(sql).await, self.session) {
            // A request whose answer was lost did arrive, and has the session.
            (Err(error), Some(used)) if error.state == SqlState::OBJECT_IN_USE => {
                let earlier = self.send(Method::GET, &self.url_of(used.successor()), Vec::new()).await?;
                match self.follow(earlier, &mut Spool::new(Style::default())).await {
                    Err(error) if self.in_doubt => return Err(error),
                    _ => self.submit(sql).await?,
                }
            }
            (answer, _) => answer?,
        };
        self.follow(answer, spool).await
    }

    async fn follow(&mut self, mut answer: Answer, spool: &mut Spool) -> Result<Summary> {
        self.in_doubt = true;
        let (url, started) = (self.url_of(answer.id), Instant::now());
        let (mut wide_row, mut cancelled) = (String::new(), false);
        loop {
            if answer.status != Status::Running {
                (self.session, self.transaction) = (answer.session, answer.transaction);
                self.in_doubt = false;
            }
            if let Some(error) = answer.error {
                return Err(error);
            }
            for part in answer.results {
                if let Err(Error { state, .. }) = interrupt::check() {
                    return Err(Error::new(
                        state,
                        format!("interrupted, but the statement had finished: {}", part.tag),
                    ));
                }
                let page = Page { rows: part.rows, fragment: part.fragment };
                for row in page.text(&mut wide_row).map_err(garbled)?.unwrap_or_default() {
                    spool.add(&part.columns, &Vec::from_iter(row.iter().map(Option::as_deref)))?;
                }
                if !part.more {
                    let (tag, columns, stats, notices) = (part.tag, part.columns, part.stats, part.notices);
                    return Ok(Summary { tag, columns, stats, notices });
                }
            }
            if answer.status == Status::Running {
                // Each look costs a request, so the longer it has run, the rarer they are.
                let wait = (started.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(5));
                tokio::select! {
                    () = tokio::time::sleep(wait) => {}
                    _ = interrupt::requested(), if !cancelled => {
                        self.send(Method::DELETE, &url, Vec::new()).await?;
                        cancelled = true;
                    }
                }
            }
            let page = answer.next.ok_or_else(|| garbled("it ends without a result"))?;
            answer = self.send(Method::GET, &format!("{url}?page={page}"), Vec::new()).await?;
        }
    }

    async fn submit(&mut self, sql: &str) -> Result<Answer> {
        let body =
            serde_json::to_vec(&Submission { sql: sql.into(), session: self.session }).map_err(Error::internal)?;
        if body.len() > BODY_BYTES {
            return Err(Refusal::too_large().error);
        }
        let answer = self.send(Method::POST, self.statements.as_str(), body).await;
        match answer.as_ref().map_err(|error| error.state) {
            Err(SqlState::CONNECTION_DOES_NOT_EXIST) => (self.session, self.transaction) = (None, None),
            Err(SqlState::STATEMENT_COMPLETION_UNKNOWN | SqlState::OBJECT_IN_USE) => self.in_doubt = true,
            _ => {}
        }
        answer
    }

    fn url_of(&self, id: RunId) -> String {
        format!("{}/{id}", self.statements)
    }

    /// Tries again when that is safe: a POST only if it is known not to have run.
    async fn send(&self, method: Method, url: &str, body: Vec<u8>) -> Result<Answer> {
        let mut tries = 0;
        loop {
            let (error, ran) = match self.exchange(method.clone(), url, body.clone()).await {
                Ok((StatusCode::OK, bytes)) => return serde_json::from_slice(&bytes).map_err(garbled),
                Ok((status, bytes)) => match serde_json::from_slice::<Refusal>(&bytes) {
                    Ok(Refusal { error, .. }) if error.is_transient() => (error, false),
                    Ok(Refusal { error, .. }) => return Err(error),
                    Err(_) if status.is_server_error() => (self.no_answer(status), true),
                    Err(_) if status == StatusCode::TOO_MANY_REQUESTS => (self.no_answer(status), false),
                    Err(_) => return Err(self.no_answer(status)),
                },
                Err(cause) if cause.is_connect() && method == Method::POST => {
                    return Err(self.no_answer(root_cause(&cause)));
                }
                Err(cause) => (self.no_answer(root_cause(&cause)), true),
            };
            if ran && method == Method::POST {
                let message = format!("{}; it is unknown whether the statement ran", error.message);
                return Err(Error::new(SqlState::STATEMENT_COMPLETION_UNKNOWN, message));
            }
            tries += 1;
            if tries == TRIES {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(200 << tries)).await;
        }
    }

    async fn exchange(&self, method: Method, url: &str, body: Vec<u8>) -> reqwest::Result<(StatusCode, bytes::Bytes)> {
        let response = self.client.request(method, url).body(body).send().await?;
        Ok((response.status(), response.bytes().await?))
    }

    fn no_answer(&self, reason: impl std::fmt::Display) -> Error {
        Error::new(SqlState::CONNECTION_FAILURE, format!("no answer from Mayfly at {} ({reason})", self.statements))
    }
}

/// HTTP clients wrap the one useful sentence in several layers.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// Whether the token can be sent there without crossing a network in the clear.
fn keeps_secrets(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && is_local
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, format!("the endpoint's answer is not one of Mayfly's: {cause}"))
}

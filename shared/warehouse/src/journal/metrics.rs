//! An entry as a line of a stack's log, in the form from which CloudWatch takes metrics.

use serde_json::{Value, json};

use super::{Deed, Entry, Event};
use crate::access::is_denial;

impl Entry {
    /// Whoever can read the log may have no privilege in the warehouse, so it has no SQL and no error's message.
    pub fn log_line(&self, stack: &str) -> Value {
        let count = |name, is: bool| (name, "Count", f64::from(u8::from(is)));
        let spent = [
            ("ComputeSeconds", "Seconds", self.bill.usage.function_ms as f64 / 1e3),
            ("CostUsd", "None", self.bill.cost_usd),
        ];
        let (mut line, metrics) = match &self.deed {
            Deed::Statement(query) => {
                let error = query.error.as_ref();
                let own = [
                    count("Statements", true),
                    count("FailedStatements", error.is_some()),
                    count("Denials", error.is_some_and(is_denial)),
                    ("Duration", "Seconds", (self.time - query.started).as_seconds_f64()),
                    ("QueueTime", "Seconds", query.queued.as_secs_f64()),
                ];
                let line = json!({
                    "event": "statement",
                    "statement_id": query.statement,
                    "query_id": query.id.to_string(),
                    "query_type": query.class.kind.to_string(),
                    "status": query.status(),
                    "sqlstate": error.map(|error| error.state),
                    "audit": self.audited_as(),
                });
                (line, [&own[..], &spent].concat())
            }
            Deed::Connection(it) => {
                let line = json!({"event": it.event.to_string(), "remote_host": it.peer.map(|peer| peer.ip())});
                (line, vec![count("FailedLogins", it.event == Event::Refused)])
            }
            Deed::Overhead => (json!({"event": "overhead"}), spent.into()),
        };
        let names: Vec<_> = metrics.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
        let directive = json!({"Namespace": "Mayfly", "Dimensions": [["Stack", "Workgroup"]], "Metrics": names});
        line["_aws"] = json!({"Timestamp": self.time.timestamp_millis(), "CloudWatchMetrics": [directive]});
        (line["Stack"], line["Workgroup"]) = (stack.into(), self.payer.workgroup.as_str().into());
        (line["user"], line["query_group"]) = (self.payer.user.as_str().into(), self.payer.query_group.as_str().into());
        metrics.into_iter().for_each(|(name, _, value)| line[name] = value.into());
        line
    }
}

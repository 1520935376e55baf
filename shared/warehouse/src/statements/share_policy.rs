//! SHOW DATASHARE POLICY: the IAM policies that let a consumer read a share, and nothing else of the bucket.

use std::collections::BTreeSet;

use mayfly_catalog::{Error, Result, Share, SqlState};
use serde_json::json;

use super::share::find;
use super::{Action, Context};
use crate::tuning::REPORTS;

/// IAM's limit on a managed policy.
const POLICY_BYTES: usize = 6144;
const READ: &str = "s3:GetObject";
const WRITE: &str = "s3:PutObject";

pub(super) async fn show(context: &mut Context<'_>, name: &str) -> Result<Action> {
    let (transaction, location) = (&*context.transaction, context.warehouse.store().location());
    let shares = transaction.shares().await?;
    let Share { id, takes_shapes, .. } = **find(&shares, name)?;
    let Some(prefix) = location.strip_prefix("s3://") else {
        let message = "a warehouse in a folder has no storage policy; its files' permissions decide who can read them";
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    };
    let mut keys = BTreeSet::from([format!("{}/*", Share::folder(id))]);
    for table in transaction.shared_tables(&shares, id).await? {
        // A file that it has borrowed lies among another table's, and is named by itself.
        for file in transaction.files_to_rewrite(table.id).await? {
            let needed = file.deletes.iter().map(|deletes| &deletes.key).chain([&file.key]);
            keys.extend(needed.filter(|key| !key.starts_with(&table.folder())).cloned());
        }
        keys.insert(format!("{}*", table.folder()));
    }
    // In a policy these would match other prefixes.
    let literal = |c: char| if "*?$".contains(c) { format!("${{{c}}}") } else { c.into() };
    let prefix: String = prefix.chars().map(literal).collect();
    let resources: Vec<_> = keys.iter().map(|key| format!("arn:aws:s3:::{prefix}/{key}")).collect();
    let widest = resources.iter().map(|resource| json!([resource]).to_string().len()).max().unwrap_or(1);
    let each = ((POLICY_BYTES - policy(READ, &[]).len()) / widest).max(1);
    let reports = takes_shapes.then(|| format!("arn:aws:s3:::{prefix}/{}/{REPORTS}/*", Share::folder(id)));
    let policies = resources.chunks(each).map(|it| policy(READ, it)).chain(reports.map(|it| policy(WRITE, &[it])));
    Ok(Action::lines("SHOW", "policy", policies.collect()))
}

fn policy(action: &str, resources: &[String]) -> String {
    let statement = json!({"Effect": "Allow", "Action": [action], "Resource": resources});
    json!({"Version": "2012-10-17", "Statement": [statement]}).to_string()
}

//! CREATE, ALTER and DROP WORKGROUP, and SHOW WORKGROUPS.

use std::sync::Arc;

use mayfly_catalog::{DEFAULT_WORKGROUP, Error, Result, SqlState, Workgroup};
use mayfly_dialect::{Limit, Workgroups};
use uuid::Uuid;

use super::{Action, Context};
use crate::workgroups::missing;

/// They are kept in the directory's root, which every new process reads.
const MAX_WORKGROUPS: usize = 1000;

pub(super) async fn workgroups(context: &mut Context<'_>, statement: &Workgroups) -> Result<Action> {
    let transaction = &mut *context.transaction;
    match statement {
        Workgroups::Create { name, if_not_exists, limits } => {
            if transaction.workgroup(name).await?.is_some() {
                let taken = Error::new(SqlState::DUPLICATE_OBJECT, format!("workgroup \"{name}\" already exists"));
                return if *if_not_exists { Ok(Action::Commit("CREATE WORKGROUP")) } else { Err(taken) };
            } else if transaction.workgroups().await?.len() >= MAX_WORKGROUPS {
                let message = format!("the warehouse has {MAX_WORKGROUPS} workgroups; drop some");
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
            let new = Workgroup { id: Uuid::now_v7(), name: name.clone(), ..Workgroup::default() };
            transaction.put_workgroup(limited(new, limits));
            Ok(Action::Commit("CREATE WORKGROUP"))
        }
        Workgroups::Alter(name, limits) => {
            let old = transaction.workgroup(name).await?.ok_or_else(|| missing(name))?;
            transaction.put_workgroup(limited(Arc::unwrap_or_clone(old), limits));
            Ok(Action::Commit("ALTER WORKGROUP"))
        }
        Workgroups::Drop { name, if_exists } => {
            match transaction.workgroup(name).await? {
                Some(workgroup) => {
                    check_unused(context, name).await?;
                    context.transaction.drop_workgroup(&workgroup).await?;
                }
                None if *if_exists => {}
                None => return Err(missing(name)),
            }
            Ok(Action::Commit("DROP WORKGROUP"))
        }
        Workgroups::Show => context.query("SELECT * FROM pg_catalog.svv_workgroups ORDER BY 1").await,
    }
}

fn limited(mut workgroup: Workgroup, limits: &[Limit]) -> Workgroup {
    for limit in limits {
        match *limit {
            Limit::Workers(most) => workgroup.max_workers = most,
            Limit::Concurrency(most) => workgroup.max_concurrency = most,
            Limit::TimeoutSeconds(most) => workgroup.timeout_seconds = most,
            Limit::CostUsd(most) => workgroup.max_cost_usd = most,
            Limit::Budget(budget) => workgroup.budget = budget,
        }
    }
    workgroup
}

/// All that start in it would fail.
async fn check_unused(context: &mut Context<'_>, name: &str) -> Result<()> {
    let transaction = &mut *context.transaction;
    let users = transaction.users().await?.into_iter().map(|it| (it.settings.clone(), format!("user \"{}\"", it.name)));
    let jobs =
        transaction.jobs().await?.into_iter().map(|it| (it.settings.clone(), format!("load job \"{}\"", it.name)));
    let pipelines = transaction.pipelines().await?.into_iter();
    let pipelines = pipelines.map(|it| (it.settings.clone(), format!("pipeline \"{}\"", it.name)));
    let user = users.chain(jobs).chain(pipelines).find(|it| it.0.get("workgroup").is_some_and(|own| own == name));
    let reason = match user {
        _ if name == DEFAULT_WORKGROUP => "every session starts in it".into(),
        Some((_, user)) => format!("{user} runs in it; give that another first"),
        None => return Ok(()),
    };
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, format!("cannot drop workgroup \"{name}\": {reason}")))
}

//! TUNE TABLE, and the settings of tuning.

use std::sync::Arc;

use mayfly_catalog::{Distribution, Result, SharedDatabase, SortKey, SqlType, Table};
use mayfly_dialect::{TableName, Tuning, check_keys, key_columns};

use super::{Action, Context};
use crate::names::no_database;

const TAG: &str = "TUNE TABLE";

pub(super) async fn tuning(context: &mut Context<'_>, statement: &Tuning) -> Result<Action> {
    match statement {
        Tuning::Table { name, sort_key, distribution_key } => {
            return tune(context, name, sort_key, distribution_key.as_ref()).await;
        }
        Tuning::ShowBudget => {
            let (budget, spent) = (context.transaction.tuning_budget().await?, context.warehouse.tuning_spent().await?);
            let columns = [("budget_usd", SqlType::Double), ("spent_usd", SqlType::Double)];
            return Ok(Action::table("SHOW", columns, vec![[budget, spent].map(|usd| Some(usd.to_string())).into()]));
        }
        Tuning::SetBudget(usd) => context.transaction.set_tuning_budget(*usd),
        Tuning::ReportShapes(name, reports_shapes) => {
            let database = context.transaction.shared_database(name).await?.ok_or_else(|| no_database(name))?;
            let database = SharedDatabase { reports_shapes: *reports_shapes, ..Arc::unwrap_or_clone(database) };
            context.transaction.put_shared_database(database);
        }
    }
    Ok(Action::Commit("ALTER DATABASE"))
}

/// A key that a user has chosen stays, even if they chose it after this statement was thought of.
async fn tune(
    context: &mut Context<'_>,
    name: &TableName,
    sort_key: &[String],
    key: Option<&String>,
) -> Result<Action> {
    let old = context.table(name).await?;
    let mut definition = old.definition.clone();
    if !sort_key.is_empty() && definition.has_auto_sort_key() {
        definition.sort_key = SortKey::Compound(key_columns(sort_key, &definition)?);
        definition.automatic.sort_key = true;
    }
    if let Some(key) = key.filter(|_| definition.has_auto_distribution()) {
        definition.distribution = Distribution::Key(key_columns(std::slice::from_ref(key), &definition)?[0]);
        definition.automatic.distribution = true;
    }
    check_keys(&definition)?;
    if definition == old.definition {
        return Ok(Action::Commit(TAG));
    }
    let table = context.transaction.retune(Table { definition, ..Table::clone(&old) }).await?;
    let files = context.transaction.files_to_rewrite(table.id).await?;
    if files.is_empty() || super::sync::is_mirror(&table, &files) {
        return Ok(Action::Commit(TAG));
    }
    context.rewrite(table, vec![files], TAG).await.map(Action::Run)
}

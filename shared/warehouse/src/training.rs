//! The end of CREATE MODEL: its query's rows become a predictor, which its functions keep.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use mayfly_catalog::{
    Changes, DeclaredType, Error, Function, FunctionKind, Ledger, Result, SqlState, SqlType, Transaction, encode,
};
use mayfly_dialect::{IntoSql, ResultColumn, feature, to_text};
use mayfly_models::{Column, Method, Recipe, Trained, train};
use serde::{Deserialize, Serialize};

use crate::Warehouse;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Training {
    /// They are in the transaction already, and have learnt nothing.
    pub functions: Vec<Function>,
    pub columns: Vec<ResultColumn>,
    pub target: usize,
    /// The query gives a random sample of at most so many rows.
    pub limit: u64,
    pub recipe: Recipe,
    pub max_seconds: u64,
}

impl Training {
    /// Returns a notice.
    pub async fn finish(
        &self,
        warehouse: &Warehouse,
        rows: SendableRecordBatchStream,
        changes: &mut Changes,
    ) -> Result<Option<String>> {
        let (schema, (reply, answer), waiting) = (rows.schema(), tokio::sync::oneshot::channel(), Arc::new(()));
        let batches: Vec<_> = warehouse.machine.watch(async { rows.try_collect().await.sql() }).await?;
        let rows = concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches).sql()?;
        let (own, waiter, started) = (self.clone(), Arc::downgrade(&waiting), Instant::now());
        let go_on = move || match waiter.strong_count() > 0 && started.elapsed().as_secs() < own.max_seconds {
            true => Ok(()),
            false => Err(Error::new(
                SqlState::QUERY_CANCELED,
                "training took longer than MAX_RUNTIME; raise that, or lower MAX_CELLS",
            )),
        };
        let own = self.clone();
        std::thread::Builder::new().spawn(move || _ = reply.send(own.train(&rows, &go_on))).map_err(Error::internal)?;
        let trained =
            warehouse.machine.watch(async { answer.await.map_err(|_| Error::internal("training crashed"))? }).await?;

        let mut transaction = Transaction::resume(&warehouse.catalog.snapshot().await?, changes.clone()).await?;
        self.store(&mut transaction, &trained).await?;
        *changes = transaction.into_changes();
        let is_sample = trained.rows as u64 == self.limit;
        Ok(is_sample
            .then(|| format!("the model has learnt from a sample of {} rows; MAX_CELLS allows more", self.limit)))
    }

    fn train(&self, rows: &RecordBatch, go_on: &dyn Fn() -> Result<()>) -> Result<Trained> {
        let (mut features, sql_type) =
            (rows.columns().iter().map(feature).collect::<Result<Vec<_>>>()?, self.columns[self.target].sql_type);
        let labels = to_text(rows.column(self.target), sql_type)?.into_iter().flatten();
        let labels: Vec<_> = labels.map(|label| label.trim_end_matches(' ').to_owned()).collect();
        let amounts = match features.remove(self.target) {
            Column::Numbers(amounts) if rows.column(self.target).data_type().is_numeric() => Some(amounts),
            _ => None,
        };
        train(&self.recipe, &features, (&labels, amounts.as_deref()), go_on)
    }

    async fn store(&self, transaction: &mut Transaction, trained: &Trained) -> Result<()> {
        let (mut learnt, classes) = (Ledger::default(), trained.predictor.classes.len());
        learnt.insert(transaction, String::new(), encode(&trained.predictor)?).await?;
        let problem =
            ["Regression", "", "BinaryClassification"].get(classes).copied().unwrap_or("MulticlassClassification");
        let facts = [
            ("Training Rows", trained.rows.to_string()),
            ("Held-out Rows", trained.held_out.to_string()),
            ("Model Type", if trained.method == Method::Linear { "linear_learner" } else { "xgboost" }.into()),
            ("Problem Type", problem.into()),
            ("Objective", trained.objective.name()),
        ];
        let scores = trained
            .metrics
            .iter()
            .map(|(metric, value)| (format!("validation:{}", metric.name()), format!("{value:.6}")));
        for mut function in self.functions.clone() {
            let FunctionKind::Model(model) = &mut function.kind else { continue };
            if classes == 0 && model.gives_probabilities {
                transaction.remove_function(&function).await?;
                continue;
            }
            model.learnt = learnt.clone();
            model.facts.splice(..0, scores.clone());
            model.facts.extend(facts.clone().map(|(key, value)| (key.to_owned(), value)));
            if classes == 0 {
                function.returns = Some(DeclaredType { sql_type: SqlType::Double, has_size: true });
            }
            transaction.put_function(function).await?;
        }
        Ok(())
    }
}

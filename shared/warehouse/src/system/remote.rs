//! The tables of Postgres and MySQL, for the system tables that list them. Only the servers whose schemas pass a
//! query's conditions are asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::FieldRef;
use datafusion::catalog::Session as State;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use futures::future::join_all;
use mayfly_catalog::{Result, System, Transaction};
use mayfly_dialect::{IntoSql, NameCase};
use mayfly_remote::Database;
use tokio::sync::OnceCell;

use super::overview::{Overview, Relation, Schema};
use crate::access::may_use_schema;
use crate::federated::columns_of;

/// By their schemas' names. Each server is asked at most once.
pub(super) type RemoteTables = OnceCell<BTreeMap<String, OnceCell<Result<Vec<Relation>>>>>;

impl Overview {
    /// The schemas whose names may pass `conditions`, which read only `column`.
    pub(super) fn schemas_passing(
        &self,
        conditions: &[Expr],
        column: &FieldRef,
        state: &dyn State,
    ) -> Result<Vec<&Arc<Schema>>> {
        let names = Arc::new(StringViewArray::from_iter_values(self.schemas.iter().map(|it| &it.name)));
        let names =
            RecordBatch::try_new(Arc::new(arrow::datatypes::Schema::new([column.clone()])), vec![names]).sql()?;
        let (shape, mut passes) = (DFSchema::try_from(names.schema()).sql()?, vec![true; names.num_rows()]);
        for condition in conditions {
            let test = state.create_physical_expr(condition.clone(), &shape).sql()?;
            // It may fail for a schema that has no rows. For one that has, the query's own filter says so.
            let Ok(holds) = test.evaluate(&names).and_then(|it| it.into_array(passes.len())) else { continue };
            let holds = holds.as_boolean_opt().into_iter().flatten();
            passes.iter_mut().zip(holds).for_each(|(passes, holds)| *passes &= holds == Some(true));
        }
        Ok(self.schemas.iter().zip(passes).filter_map(|(schema, passes)| passes.then_some(schema)).collect())
    }

    /// A server that cannot be read is an error if its schema is the only one wanted. It hides no other's tables.
    pub(super) async fn load_remote_tables(&self, wanted: &[&Arc<Schema>], transaction: &Transaction) -> Result<()> {
        let empty = async || self.schemas.iter().map(|it| (it.name.clone(), OnceCell::new())).collect();
        let (all, mut looks) = (self.details.remote_tables.get_or_init(empty).await, Vec::new());
        for &schema in wanted {
            looks.push(all[&schema.name].get_or_init(move || self.tables_of(schema, transaction)));
        }
        match join_all(looks).await[..] {
            [Err(error)] => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Those that have been loaded.
    pub(super) fn remote_tables(&self) -> impl Iterator<Item = &Relation> {
        let schemas = self.details.remote_tables.get().into_iter().flat_map(BTreeMap::values);
        schemas.filter_map(|tables| tables.get()?.as_ref().ok()).flatten()
    }

    async fn tables_of(&self, schema: &Arc<Schema>, transaction: &Transaction) -> Result<Vec<Relation>> {
        let Some(external) = &schema.external else { return Ok(Vec::new()) };
        let remote = external.remote.clone().filter(|it| it.system != System::Kafka);
        let (Some(remote), true) = (remote, may_use_schema(transaction, &self.who, &schema.name).await?) else {
            return Ok(Vec::new());
        };
        let tables = Database::open(external.clone(), remote, None).await?.tables(None).await?;
        let case = NameCase::of(&self.session.settings);
        Ok(tables
            .iter()
            .map(|it| Relation::of_remote(schema.clone(), &it.name, columns_of(&it.fields, case)))
            .collect())
    }
}

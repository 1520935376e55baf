//! COPY from files.

use std::sync::Arc;

use mayfly_catalog::Result;
use mayfly_dialect::copy::Copy;
use mayfly_sources::{Access, CopyExec};

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline, Source};

pub(super) async fn copy(context: &mut Context<'_>, copy: &Copy) -> Result<Action> {
    let table = context.table(&copy.table).await?.table;
    let columns = &table.definition.columns;
    let defaults = columns.iter().map(|column| mayfly_dialect::default_value(column, &context.engine.state));
    let defaults = defaults.collect::<Result<_>>()?;
    let access =
        Access { local_files: context.warehouse.options.local_files, warehouse: context.warehouse.store().clone() };
    let source = Source::Files(Arc::new(CopyExec::plan(copy, columns, defaults, 1, &access).await?));
    Ok(Action::Run(Pipeline {
        source,
        destination: Destination::Table { table, stamp: context.transaction.stamp(), verb: "COPY".into() },
    }))
}

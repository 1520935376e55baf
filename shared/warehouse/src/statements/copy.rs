//! COPY from files, or from the client.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExpr;
use futures::FutureExt;
use mayfly_catalog::{Column, Error, Object, Privilege, Result, SqlState, Table};
use mayfly_dialect::copy::{self, Copy, Format};
use mayfly_dialect::{IntoSql, default_expression};
use mayfly_sources::CopyExec;

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline, Source};

pub(super) async fn copy(context: &mut Context<'_>, copy: &Copy) -> Result<Action> {
    let table = context.table(&copy.table).await?;
    let access = context.access(&copy.authority, Privilege::Copy).await?;
    let mut copy = copy.clone();
    copy.options.style = context.engine.environment.style;
    if let (Format::Delta, copy::Source::Files(folder)) = (copy.options.format, &copy.source) {
        let object = Object::Table(table.clone());
        context.require(&object, Privilege::Delete).await?;
        context.require_no_policy(&object).await?;
        return super::sync::sync(context, &copy, table, folder, &access).await;
    }
    let files = CopyExec::plan(&copy, &table, &access, context.warehouse.stdin.as_deref()).await?;
    match (load(context, table.clone(), files)?, &context.warehouse.posting) {
        (Action::Run(load), Some(posting)) => posting.deliver(context, table, load).boxed().await,
        (action, _) => Ok(action),
    }
}

/// Appends the files' rows, with defaults for the columns that they lack.
pub(crate) fn load(context: &Context<'_>, table: Arc<Table>, files: CopyExec) -> Result<Action> {
    let source = rows_of(context, files, &table)?;
    Ok(Action::Run(Pipeline {
        source,
        destination: Destination::Table {
            table,
            stamp: context.transaction.stamp(),
            verb: "COPY".into(),
            counted: true,
        },
    }))
}

/// The table's columns, from the files or else their defaults, and then any others that the files give.
pub(super) fn rows_of(context: &Context<'_>, files: CopyExec, table: &Table) -> Result<Source> {
    let (fields, state) = (files.schema(), &context.engine.state);
    let value = |column: &Column| match fields.column_with_name(&column.name) {
        Some(_) => col(&column.name, &fields).sql(),
        None => state.create_physical_expr(default_expression(column, state)?, &DFSchema::empty()).sql(),
    };
    let own = table.definition.columns.iter().map(|column| Ok(ProjectionExpr::new(value(column)?, &column.name)));
    let others =
        fields.fields().iter().map(|field| field.name()).filter(|name| table.definition.column(name).is_none());
    let others = others.map(|name| Ok(ProjectionExpr::new(col(name, &fields).sql()?, name)));
    let columns = own.chain(others).collect::<Result<_>>()?;
    Ok(Source::Files(Arc::new(files), columns))
}

/// The Postgres port runs the query of a COPY TO STDOUT, and so never brings one here.
pub(super) fn no_stdout() -> Error {
    let message = "COPY TO STDOUT works only on the Postgres port of `mayfly serve`; \
                   run the SELECT instead, with `mayfly sql --format csv` if you want a file";
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}

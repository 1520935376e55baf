//! UNLOAD, and any other statement whose rows go to files outside the warehouse.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use mayfly_catalog::{Authority, Error, Privilege, Result, SqlState};
use mayfly_dialect::unload::{Options, Unload};
use mayfly_dialect::{IntoSql, Query, ResultColumn, Statement};
use mayfly_sources::{Occasion, UnloadExec, Unloading};
use mayfly_stages::Nodes;

use super::{Action, Context};
use crate::Session;
use crate::nodes::{OwnNodes, Plan};
use crate::pipeline::{Destination, Pipeline};

const VERB: &str = "UNLOAD";
const SPLIT_BYTES: u64 = 4 << 20;

/// What a statement writes. Its tag is `verb` and, if it is `counted`, the number of rows.
pub(crate) struct Files<'a> {
    pub to: &'a str,
    pub authority: &'a Authority,
    pub options: Options,
    pub verb: &'a str,
    pub counted: bool,
}

pub(super) async fn unload(context: &mut Context<'_>, unload: &Unload) -> Result<Action> {
    let query = query_of(unload, context.session)?;
    let relations = context.relations(&query).await?;
    let planned = mayfly_dialect::plan_query(&query, &relations, &context.engine.state)?;
    let Unload { to, authority, options, .. } = unload;
    let files = Files { to, authority, options: options.clone(), verb: VERB, counted: true };
    context.write_files(&planned.plan, planned.columns, files).await
}

pub(crate) fn query_of(unload: &Unload, session: &Session) -> Result<Query> {
    match session.parse(&unload.query) {
        Ok(Statement::Query(query)) => Ok(query),
        Ok(_) => Err(Error::new(SqlState::SYNTAX_ERROR, "UNLOAD's query must be a SELECT, without INTO")),
        Err(error) => Err(Error::new(error.state, format!("in UNLOAD's query: {}", error.message))),
    }
}

/// A small input makes one slice, however many cores there are.
pub(crate) fn physical(unloading: &Arc<Unloading>, mut rows: Plan, is_staged: bool) -> Result<Plan> {
    let is_large = is_staged || rows.exists(|node| Ok(OwnNodes.bytes(node) > SPLIT_BYTES)).sql()?;
    if (unloading.is_serial() || !is_large) && rows.output_partitioning().partition_count() > 1 {
        rows = Arc::new(CoalescePartitionsExec::new(rows));
    }
    Ok(Arc::new(UnloadExec::new(unloading.clone(), rows)))
}

impl Context<'_> {
    /// The files get the names in `columns`.
    pub async fn write_files(
        &self,
        rows: &LogicalPlan,
        columns: Vec<ResultColumn>,
        files: Files<'_>,
    ) -> Result<Action> {
        let Files { to, authority, options, verb, counted } = files;
        let access = self.access(authority, Privilege::Unload).await?;
        // Any statement but UNLOAD commits after its files are written, and is run again if it loses that race.
        let is_for_table = verb != VERB;
        let may_repeat = self.request.base.is_some() || is_for_table;
        let occasion = Occasion { id: self.request.id.clone(), may_repeat, is_for_table };
        let unloading = Arc::new(Unloading::plan(occasion, columns, (to, authority), options, &access).await?);
        let destination = Destination::Files { unloading, verb: verb.into(), counted };
        Ok(Action::Run(Pipeline { source: self.source(rows).await?, destination }))
    }
}

//! SELECT.

use mayfly_catalog::Result;
use mayfly_dialect::Query;

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn select(context: &mut Context<'_>, query: &Query) -> Result<Action> {
    let planned = mayfly_dialect::plan_query(query, &context.relations(query).await?, &context.engine.state)?;
    Ok(Action::Run(Pipeline {
        source: context.source(&planned.plan)?,
        destination: Destination::Client(context.session.described(planned.columns)),
    }))
}

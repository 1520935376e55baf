//! SELECT.

use mayfly_catalog::Result;
use mayfly_dialect::{Query, Relations};

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline};

pub(super) async fn select(context: &mut Context<'_>, query: &Query) -> Result<Action> {
    let relations = context.relations(query).await?;
    context.answer(query, &relations)
}

impl Context<'_> {
    pub fn answer(&self, query: &Query, relations: &Relations) -> Result<Action> {
        let planned = mayfly_dialect::plan_query(query, relations, &self.engine.state)?;
        Ok(Action::Run(Pipeline {
            source: self.source(&planned.plan)?,
            destination: Destination::Client(self.session.described(planned.columns)),
        }))
    }
}

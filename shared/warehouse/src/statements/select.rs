//! SELECT.

use chrono::Utc;
use mayfly_catalog::Result;
use mayfly_dialect::{Query, Relations};

use super::{Action, Context};
use crate::pipeline::{Destination, Pipeline};
use crate::result_cache::{Claim, Key};

pub(super) async fn select(context: &mut Context<'_>, query: &Query) -> Result<Action> {
    let caches = context.session.result_cache && !context.session.is_inner && !context.is_describing();
    let trace = caches.then(|| context.transaction.trace());
    let relations = context.relations(query).await?;
    let key = trace.as_ref().and_then(|trace| Key::of(query, &context.engine.environment, &context.who, trace));
    let Some((key, trace)) = key.zip(trace) else { return context.answer(query, &relations).await };
    if let Some(pipeline) = context.warehouse.recall(&key).await {
        return Ok(Action::Run(pipeline));
    }
    let began = Utc::now();
    let mut action = context.answer(query, &relations).await?;
    if let Action::Run(Pipeline { destination: Destination::Client(columns, claim), .. }) = &mut action
        && !trace.is_partial()
    {
        *claim = Some(Claim::new(key, columns.clone(), began));
    }
    Ok(action)
}

impl Context<'_> {
    pub async fn answer(&self, query: &Query, relations: &Relations) -> Result<Action> {
        let planned = self.binding(|| mayfly_dialect::plan_query(query, relations, &self.engine.state))?;
        let mut source = self.source(&planned.plan).await?;
        self.wish_for_view(query, relations, &mut source);
        Ok(Action::Run(Pipeline {
            source,
            destination: Destination::Client(self.session.described(planned.columns), None),
        }))
    }

    /// Keeps the statement out of the result cache if `bind` uses something fleeting.
    pub fn binding<T>(&self, bind: impl FnOnce() -> T) -> T {
        let (bound, is_fleeting) = mayfly_dialect::with_fleeting(bind);
        if is_fleeting {
            self.transaction.leave_trace_partial();
        }
        bound
    }
}

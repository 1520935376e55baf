//! EXPLAIN: the stages and operators with which a statement would run, under the session's settings.

use datafusion::physical_plan::displayable;
use mayfly_catalog::Result;
use mayfly_dialect::Statement;

use super::{Action, Context, prepare};
use crate::pipeline::{Placement, Source};

pub(super) async fn explain(context: &mut Context<'_>, statement: &Statement, verbose: bool) -> Result<Action> {
    let mut lines = Vec::new();
    let mut section = |heading: &str, body: String| {
        lines.push(heading.to_owned());
        lines.extend(body.lines().map(|line| format!("  {line}")));
    };
    let before = (context.transaction.clone(), std::mem::take(&mut context.session.result_cache));
    context.is_explaining = true;
    let action = prepare(statement, context).await?;
    (*context.transaction, context.session.result_cache) = before;
    let (Action::Run(pipeline), false) = (action, context.is_describing()) else {
        return Ok(answer(vec!["Nothing to do".into()]));
    };
    if let (true, Source::Query(query)) = (verbose, &pipeline.source) {
        section("Logical plan", query.display_indent().to_string());
    }
    match pipeline.place(context.warehouse, context.session, context.engine).await?.0 {
        Placement::Here(plan, obstacle) => {
            section("Stage 1: wave=1, tasks=1", displayable(&*context.engine.prepare(plan)?).indent(false).to_string());
            if let Some(obstacle) = obstacle {
                section("Not cut into stages", obstacle.message);
            }
        }
        Placement::Workers(cut, _) => cut.outline().for_each(|(heading, plan)| section(&heading, plan)),
    }
    Ok(answer(lines))
}

fn answer(lines: Vec<String>) -> Action {
    Action::lines("EXPLAIN", "QUERY PLAN", lines)
}

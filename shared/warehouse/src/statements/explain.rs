//! EXPLAIN: the stages and operators with which a statement would run, under the session's settings.

use std::time::Instant;

use datafusion::physical_plan::displayable;
use mayfly_catalog::Result;
use mayfly_dialect::Statement;

use super::{Action, Context, prepare};
use crate::federated;
use crate::materialized::Used;
use crate::pipeline::{Placed, Placement, Source};

pub(super) async fn explain(context: &mut Context<'_>, statement: &Statement, verbose: bool) -> Result<Action> {
    let mut lines = Vec::new();
    let mut section = |heading: &str, body: String| {
        lines.push(heading.to_owned());
        lines.extend(body.lines().map(|line| format!("  {line}")));
    };
    let before = (context.transaction.clone(), std::mem::take(&mut context.session.result_cache));
    context.is_explaining = true;
    let began = Instant::now();
    let action = prepare(statement, context).await?;
    (*context.transaction, context.session.result_cache) = before;
    context.notices.clear();
    let (Action::Run(pipeline), false) = (action, context.is_describing()) else {
        return Ok(answer(vec!["Nothing to do".into()]));
    };
    if let (true, Source::Query(query, _)) = (verbose, &pipeline.source) {
        section("Logical plan", query.display_indent().to_string());
    }
    let Placed { placement, lesson, .. } = pipeline.place(context.warehouse, context.session, context.engine).await?;
    let (planning, forecast) = (began.elapsed(), lesson.forecast);
    match placement {
        Placement::Here(plan, obstacle) => {
            section("Stage 1: wave=1, tasks=1", displayable(&*context.engine.prepare(plan)?).indent(false).to_string());
            if let Some(obstacle) = obstacle {
                section("Not cut into stages", obstacle.message);
            }
        }
        Placement::Workers(cut, _) => cut.outline().for_each(|(heading, plan)| section(&heading, plan)),
    }
    if let Source::Query(query, _) = &pipeline.source {
        lines.extend(federated::queries_of(query)?.into_iter().map(|sql| format!("Remote query: {sql}")));
    }
    for Used { name, changed_rows, .. } in pipeline.source.study().into_iter().flat_map(|study| &study.views) {
        lines.push(format!("Materialized view: {name}, changed_rows={changed_rows}"));
    }
    lines.push(format!(
        "Estimate: time={:.1} ms, memory={:.1} MB, cost=${:.7}, past_runs={}",
        (planning + forecast.duration()).as_secs_f64() * 1e3,
        forecast.memory_bytes as f64 / 1e6,
        forecast.cost_usd(context.warehouse),
        forecast.past_runs()
    ));
    Ok(answer(lines))
}

fn answer(lines: Vec<String>) -> Action {
    Action::lines("EXPLAIN", "QUERY PLAN", lines)
}

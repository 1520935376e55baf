// The page of pipelines and their runs.

import { ask } from "./api.js";
import { badge, card, fill, h, hint, load, table } from "./dom.js";
import { duration, instant, literal, time } from "./format.js";

const RUNS_SHOWN = 200;
const PIPELINE_COLUMNS = [
  ["Pipeline", (it) => it.pipeline_name],
  ["Last run", (it) => [it.status && badge(it.status), it.is_paused === "t" && badge("paused")]],
  ["Starts", (it) => (it.schedule ? `${it.schedule} (${it.timezone})` : it.runs_after ? `After ${it.runs_after}` : "When asked"), "wide"],
  ["Next (UTC)", (it) => time(it.next_time)],
  ["Last ready (UTC)", (it) => time(it.ready_time)],
];
const RUN_COLUMNS = [
  ["Scheduled (UTC)", (it) => time(it.scheduled_time)],
  ["Pipeline", (it) => it.pipeline_name],
  ["Status", (it) => [badge(it.status), it.is_late === "t" && badge("late")]],
  ["Reason", (it) => it.reason, "wide"],
  ["Started (UTC)", (it) => time(it.start_time)],
  ["Time", (it) => it.start_time && it.end_time && duration((instant(it.end_time) - instant(it.start_time)) / 1000), "number"],
];

export function pipelinesPage() {
  const [body, runs] = [h("div"), h("div")];
  const showRuns = (pipeline) =>
    load(runs, async () => {
      const test = pipeline ? `WHERE pipeline_name = ${literal(pipeline.pipeline_name)}` : "";
      const rows = await ask(`SELECT * FROM pg_catalog.sys_pipeline_run ${test} ORDER BY scheduled_time DESC LIMIT ${RUNS_SHOWN}`);
      return [card("Runs", table(RUN_COLUMNS, rows)), pipeline && card("Definition", h("pre.sql", pipeline.definition))];
    });
  const show = () =>
    load(body, async () => {
      const pipelines = await ask("SELECT * FROM pg_catalog.sys_pipeline ORDER BY pipeline_name");
      if (!pipelines.length) return h("section.card", hint("You have no pipelines. CREATE PIPELINE makes one."));
      fill(runs);
      showRuns();
      return [h("section.card", table(PIPELINE_COLUMNS, pipelines, showRuns)), runs];
    });
  show();
  return h("div.page", h("div.bar", h("h1", "Pipelines"), h("button", { onclick: show }, "Refresh")), body);
}

// A statement's stages as a graph, and its tasks on a timeline.

import { ask } from "./api.js";
import { colour } from "./chart.js";
import { h, hint, svg } from "./dom.js";
import { bytes, count, counted, duration, instant, literal } from "./format.js";

const BOX = { width: 212, height: 94, across: 40, down: 14 };
const TICKS = 4;

/** `key` is a `statement_id` of the history. */
export async function stages(key) {
  const rows = await ask(`SELECT segment_id, step_name, source_segments, metrics_level, task_id, tasks, start_time,
    duration, input_rows, input_bytes, output_rows FROM pg_catalog.sys_query_detail
    WHERE statement_id = ${literal(key)} ORDER BY segment_id, start_time`);
  if (!rows.length) return hint("This statement had no stages: it moved no rows, or its result came from the cache.");
  const timed = rows.map((row) => {
    const start = instant(row.start_time);
    return { ...row, start, end: start + row.duration / 1000 };
  });
  const all = [...Map.groupBy(timed, (row) => row.segment_id).values()].map((rows, index) => {
    const stage = rows.find((row) => row.metrics_level === "segment");
    return { ...stage, colour: colour(index), work: rows.filter((row) => row !== stage) };
  });
  return h("div.stages", h("div.scroll", graph(all)), timeline(all));
}

function volume({ input_rows, input_bytes, output_rows }) {
  const read = input_rows > 0 && `${count(input_rows)} rows read, ${bytes(input_bytes)}`;
  return [read, output_rows !== null && `${counted(output_rows, "row")} out`].filter(Boolean);
}

/** A stage stands in the column before the first of its readers, so rows flow from left to right. */
function graph(stages) {
  const nodes = new Map(stages.map((stage) => [stage.segment_id, { stage, depth: 0 }]));
  const sources = ({ stage }) => stage.source_segments.split(",").flatMap((id) => nodes.get(id) ?? []);
  for (const node of [...nodes.values()].reverse()) {
    for (const source of sources(node)) source.depth = Math.max(source.depth, node.depth + 1);
  }
  const columns = [...Map.groupBy(nodes.values(), (node) => node.depth)].sort(([a], [b]) => b - a).map(([, all]) => all);
  const [across, down] = [BOX.width + BOX.across, BOX.height + BOX.down];
  const tallest = Math.max(...columns.map((column) => column.length));
  columns.forEach((column, x) =>
    column.forEach((node, y) => Object.assign(node, { x: x * across, y: (y + (tallest - column.length) / 2) * down })),
  );
  const edge = (from, to) => {
    const [x, y, toY] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
    return svg("path", { d: `M${x} ${y}C${x + BOX.across / 2} ${y} ${to.x - BOX.across / 2} ${toY} ${to.x} ${toY}` });
  };
  const box = ({ stage, x, y }) => {
    const steps = stage.step_name.replaceAll(" ", "\u00a0").replaceAll(",\u00a0", " › ");
    const style = `left:${x}px;top:${y}px;width:${BOX.width}px;height:${BOX.height}px;--colour:${stage.colour}`;
    const heading = [h("b", `Stage ${stage.segment_id}`), h("small", `${counted(stage.tasks, "task")} · ${duration(stage.duration / 1e6)}`)];
    return h("div.stage", { style, title: [steps, ...volume(stage)].join("\n") }, h("div", heading), h("p", steps || "pass rows on"), h("small", volume(stage).at(-1)));
  };
  const [width, height] = [columns.length * across - BOX.across, tallest * down - BOX.down];
  const edges = [...nodes.values()].flatMap((node) => sources(node).map((source) => edge(source, node)));
  const attributes = { role: "figure", "aria-label": "Stages", style: `width:${width}px;height:${height}px` };
  return h("div.graph", attributes, svg("svg", { width, height }, edges), [...nodes.values()].map(box));
}

/** Tasks that overlap get lanes of their own. */
function timeline(stages) {
  const [start, end] = [Math.min(...stages.map((it) => it.start)), Math.max(...stages.map((it) => it.end))];
  const share = (ms) => `${(100 * ms) / (end - start || 1)}%`;
  const row = (stage) => {
    const lanes = [];
    const placed = (stage.work.length ? stage.work : [stage]).map((task) => {
      const free = lanes.findIndex((until) => until <= task.start);
      const lane = free < 0 ? lanes.length : free;
      lanes[lane] = task.end;
      return { task, lane };
    });
    const pitch = Math.max(2, Math.min(11, 120 / lanes.length));
    const bar = ({ task, lane }) => {
      const place = `left:${share(task.start - start)};width:${share(task.end - task.start)};top:${lane * pitch}px`;
      const title = [`${task.task_id ? `Task ${task.task_id}` : "All tasks"}: ${duration(task.duration / 1e6)}`, ...volume(task)];
      return h("i.task", { style: `${place};height:${pitch * 0.8}px`, title: title.join("\n") });
    };
    const track = h("div.track", { style: `height:${lanes.length * pitch}px;--colour:${stage.colour}` }, placed.map(bar));
    return [h("small", `Stage ${stage.segment_id}`), track];
  };
  const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => h("small", duration(((end - start) * tick) / TICKS / 1000)));
  return h("div.timeline", { role: "figure", "aria-label": "Timeline of tasks" }, h("span"), h("div.axis", ticks), stages.map(row));
}

// What a script has given: for each statement its rows, a chart of them, and its stages.

import { chartBuilder } from "./chart.js";
import { failure, fill, h, hint, load, select } from "./dom.js";
import { bytes, counted, dollars, duration } from "./format.js";
import { grid } from "./grid.js";
import { stages } from "./stages.js";

let lastView = "Rows";

export function results({ results, error }) {
  const body = h("div.result");
  const options = results.map((result, index) => [index, `${index + 1}. ${result.tag}`]);
  const show = (index) => {
    const picker = results.length > 1 && select("Statement", options, index, (other) => show(Number(other)));
    fill(body, views(results[index], picker));
  };
  const lastQuery = results.findLastIndex((result) => result.columns.length);
  if (results.length) show(lastQuery < 0 ? results.length - 1 : lastQuery);
  const place = results.length ? `Statement ${results.length + 1} failed: ` : "";
  return [error && failure({ ...error, message: place + error.message }), body];
}

function views(result, picker) {
  const own = result.columns.length
    ? { Rows: () => grid(result), Chart: () => chartBuilder(result) }
    : { Rows: () => hint(`Done: ${result.tag}`) };
  const [makers, made, panel] = [{ ...own, Stages: () => stages(result.key) }, {}, h("div.panel", { role: "tabpanel" })];
  const tabs = Object.keys(makers).map((name) => h("button", { role: "tab", onclick: () => show((lastView = name)) }, name));
  function show(name) {
    for (const tab of tabs) tab.setAttribute("aria-selected", tab.textContent === name);
    load(panel, () => (made[name] ??= makers[name]()));
  }
  show(lastView in makers ? lastView : "Rows");
  const bar = h("div.bar", h("div", { role: "tablist" }, tabs), picker, h("span.quiet.end", { role: "status" }, summary(result)));
  return [bar, result.notices.map((notice) => h("p.notice", notice)), panel];
}

function summary({ columns, total, tag, stats, bill }) {
  const size = columns.length && total !== undefined ? counted(total, "row") : tag;
  const work = stats.result_cache_hit ? "from the result cache" : stats.bytes_scanned > 0 && `${bytes(stats.bytes_scanned)} scanned`;
  return [size, duration(stats.elapsed_ms / 1000), work, dollars(bill.cost_usd)].filter(Boolean).join(" · ");
}

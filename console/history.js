// The page of past statements.

import { ask } from "./api.js";
import { badge, card, failure, fill, h, load, select, table } from "./dom.js";
import { bytes, count, dollars, duration, literal, time } from "./format.js";
import { stages } from "./stages.js";

const SHOWN = 200;
const STATUSES = [["", "Any status"], ["success", "Succeeded"], ["failed", "Failed"], ["canceled", "Cancelled"]];
const ORDERS = [["start_time", "Newest first"], ["elapsed_time", "Slowest first"], ["cost_usd", "Costliest first"]];
const COLUMNS = [
  ["Started (UTC)", (it) => time(it.start_time)],
  ["Status", (it) => badge(it.status)],
  ["SQL", (it) => it.query_text.slice(0, 300), "sql"],
  ["User", (it) => it.username],
  ["Workgroup", (it) => it.workgroup],
  ["Queued", (it) => it.queue_time > 0 && duration(it.queue_time / 1e6), "number"],
  ["Time", (it) => duration(it.elapsed_time / 1e6), "number"],
  ["Rows", (it) => count(it.returned_rows), "number"],
  ["Scanned", (it) => it.bytes_scanned > 0 && bytes(it.bytes_scanned), "number"],
  ["Cost", (it) => dollars(it.cost_usd), "number"],
];

/** `edit` puts a statement in the editor. */
export function historyPage(edit) {
  const [choice, list, detail] = [{ text: "", status: "", order: "start_time" }, h("div.history"), h("div")];
  const open = (it) => {
    const picture = h("div");
    load(picture, () => stages(it.statement_id));
    const button = h("button", { onclick: () => edit(it.query_text) }, "Open in the editor");
    const error = it.error_message && failure({ message: it.error_message, sqlstate: it.sqlstate });
    fill(detail, card(`Query ${it.query_id}`, h("pre.sql", it.query_text), h("div.bar", button), error, picture));
    detail.scrollIntoView({ block: "nearest" });
  };
  const show = (change) => load(list, async () => table(COLUMNS, await statements(Object.assign(choice, change)), open));
  const search = h("input", {
    type: "search",
    placeholder: "SQL, user or workgroup",
    size: 26,
    "aria-label": "Search",
    onchange: () => show({ text: search.value.trim() }),
  });
  const controls = [
    search,
    select("Status", STATUSES, "", (status) => show({ status })),
    select("Order", ORDERS, choice.order, (order) => show({ order })),
    h("button", { onclick: () => show() }, "Refresh"),
  ];
  show();
  return h("div.page", h("div.bar", h("h1", "History"), controls), h("section.card", list), detail);
}

/** Drivers send many SETs, which only a search shows. */
function statements({ text, status, order }) {
  const tests = [
    "query_label <> 'console'",
    !text && "NOT (status = 'success' AND query_text ~* '^(set|show) ')",
    status && `status = ${literal(status)}`,
    text && `strpos(lower(query_text || ' ' || username || ' ' || workgroup), lower(${literal(text)})) > 0`,
  ];
  return ask(`SELECT * FROM pg_catalog.sys_query_history WHERE ${tests.filter(Boolean).join(" AND ")}
    ORDER BY ${order} DESC LIMIT ${SHOWN}`);
}

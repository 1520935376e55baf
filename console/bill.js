// The page of what has been spent, by whom, and on what.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { card, h, load, select, table } from "./dom.js";
import { bytes, count, dollars, duration } from "./format.js";

const UNITS = {
  hour: { characters: 13, back: (date, n) => date.setUTCHours(date.getUTCHours() - n), label: (key) => `${key.slice(11)}:00` },
  day: { characters: 10, back: (date, n) => date.setUTCDate(date.getUTCDate() - n), label: (key) => key.slice(5) },
  month: { characters: 7, back: (date, n) => date.setUTCMonth(date.getUTCMonth() - n, 1), label: (key) => key },
};
const PERIODS = [[24, "hour"], [7, "day"], [30, "day"], [12, "month"]];
/** The chart puts the other workgroups together. */
const WORKGROUPS_DRAWN = 9;
const ROWS_SHOWN = 50;

export function billPage() {
  const body = h("div.bill");
  const show = (index) => load(body, () => bill(...PERIODS[index]));
  const periods = PERIODS.map(([number, unit], index) => [index, `Last ${number} ${unit}s`]);
  show(2);
  const note = h("span.quiet", "Users see their own spending, and superusers everybody's.");
  return h("div.page", h("div.bar", h("h1", "Bill"), note, select("Period", periods, 2, show)), body);
}

async function bill(number, unit) {
  const { characters, back, label } = UNITS[unit];
  const keys = Array.from({ length: number }, (_, index) =>
    new Date(back(new Date(), number - 1 - index)).toISOString().replace("T", " ").slice(0, characters),
  );
  const stretch = `left(to_char(start_time, 'YYYY-MM-DD HH24'), ${characters})`;
  const [spending, workgroups, storage] = await Promise.all([
    ask(`SELECT CASE WHEN grouping(user_name) = 0 THEN 'user' WHEN grouping(query_group) = 0 THEN 'label' ELSE 'time' END AS kind,
        coalesce(user_name, query_group, workgroup) AS name, stretch,
        sum(cost_usd) AS usd, sum(compute_seconds) AS seconds, sum(statements) AS statements
      FROM (SELECT *, ${stretch} AS stretch FROM pg_catalog.sys_serverless_usage) WHERE stretch >= '${keys[0]}'
      GROUP BY GROUPING SETS ((workgroup, stretch), (user_name), (query_group)) ORDER BY usd DESC`),
    ask("SELECT * FROM pg_catalog.svv_workgroups ORDER BY workgroup"),
    ask(`SELECT *, sum(bytes) OVER () AS all_bytes, sum(monthly_cost_usd) OVER () AS all_usd
      FROM pg_catalog.sys_table_storage ORDER BY bytes DESC LIMIT ${ROWS_SHOWN}`),
  ]);
  const { time = [], user = [], label: labelled = [] } = Object.groupBy(spending, (row) => row.kind);
  const tile = (name, value) => h("div.tile", { role: "group", "aria-label": name }, h("small", name), h("b", value));
  const tiles = [
    tile("Compute and requests", dollars(sum(time, "usd"))),
    tile("Compute time", duration(sum(time, "seconds"))),
    tile("Statements", count(sum(time, "statements"))),
    tile(`Storage a month, for ${bytes(storage[0]?.all_bytes ?? 0)}`, dollars(storage[0]?.all_usd ?? 0)),
  ];
  const title = "Cost by workgroup";
  const picture = chart({ kind: "stacked", labels: keys.map(label), series: series(time, keys), title, format: dollars });
  return [
    h("div.tiles", tiles),
    card(`${title}, for each ${unit} (UTC)`, picture),
    h("div.halves", card("Users", spenders("User", user)), card("Query groups", spenders("Query group", labelled))),
    card("Workgroups", table(workgroupColumns(Map.groupBy(time, (row) => row.name)), workgroups)),
    card("Largest tables", table(STORAGE_COLUMNS, storage)),
  ];
}

const sum = (rows, key) => rows.reduce((total, row) => total + Number(row[key]), 0);

function series(rows, keys) {
  const groups = [...Map.groupBy(rows, (row) => row.name)].sort(([, a], [, b]) => sum(b, "usd") - sum(a, "usd"));
  const others = groups.splice(WORKGROUPS_DRAWN).flatMap(([, rows]) => rows);
  if (others.length) groups.push(["All others", others]);
  return groups.map(([name, rows]) => [name, keys.map((key) => sum(rows.filter((row) => row.stretch === key), "usd"))]);
}

function spenders(heading, rows) {
  const columns = [
    [heading, (it) => it.name, "wide"],
    ["Statements", (it) => count(it.statements), "number"],
    ["Compute time", (it) => duration(Number(it.seconds)), "number"],
    ["Cost", (it) => dollars(it.usd), "number"],
  ];
  return table(columns, rows.slice(0, ROWS_SHOWN));
}

function workgroupColumns(spending) {
  const used = (now, most) => (most === null ? (now ?? "") : `${now} of ${count(most)}`);
  const budget = ({ budget_usd: max, spent_usd: value, budget_period: period }) =>
    max === null
      ? h("span.quiet", "None")
      : [h("meter", { max, value, high: max * 0.8, optimum: 0 }), `${dollars(value)} of ${dollars(max)} ${period.toLowerCase()}`];
  return [
    ["Workgroup", (it) => it.workgroup],
    ["Budget", budget, "wide"],
    ["Running", (it) => used(it.running, it.max_concurrency), "number"],
    ["Queued", (it) => it.queued, "number"],
    ["Workers", (it) => used(it.workers, it.max_workers), "number"],
    ["Timeout", (it) => duration(it.timeout_seconds), "number"],
    ["Cap per statement", (it) => dollars(it.max_cost_usd), "number"],
    ["Cost", (it) => dollars(sum(spending.get(it.workgroup) ?? [], "usd")), "number"],
  ];
}

const STORAGE_COLUMNS = [
  ["Table", (it) => `${it.schema_name}.${it.table_name}`, "wide"],
  ["Owner", (it) => it.owner_name],
  ["Rows", (it) => count(it.rows), "number"],
  ["Size", (it) => bytes(it.bytes), "number"],
  ["Cost a month", (it) => dollars(it.monthly_cost_usd), "number"],
];

// Charts, and the choices by which a result becomes one.

import { field, fill, h, hint, select } from "./dom.js";
import { count, isNumeric } from "./format.js";

const COLOURS = ["#12998f", "#5b7be0", "#e8973a", "#c95a8f", "#74ad48", "#9370d0", "#3fa9d4", "#d9604c", "#b59b2e", "#7d8a99"];
const MOST_ROWS = 5000;
const KINDS = [["bar", "Bars"], ["stacked", "Stacked bars"], ["line", "Lines"], ["scatter", "Points"], ["doughnut", "Ring"]];

export const colour = (index) => COLOURS[index % COLOURS.length];

/** `series` are pairs of a name and its values, one for each label. */
export function chart({ kind, labels, series, title, format }) {
  const style = getComputedStyle(document.documentElement);
  const [quiet, line] = ["--quiet", "--line"].map((name) => style.getPropertyValue(name));
  Object.assign(Chart.defaults, { color: quiet, borderColor: line });
  Chart.defaults.font.family = style.fontFamily;
  const [isRing, stacked] = [kind === "doughnut", kind === "stacked"];
  const dataset = ([label, data], index) => ({
    label,
    data,
    backgroundColor: isRing ? labels.map((_, slice) => colour(slice)) : colour(index),
    borderColor: isRing ? "transparent" : colour(index),
    borderWidth: kind === "line" ? 2 : 0,
    pointRadius: kind === "line" && data.length > 60 ? 0 : 3,
    maxBarThickness: 56,
  });
  const x = { stacked, grid: { display: kind === "scatter" }, ticks: { maxRotation: 35, autoSkipPadding: 16 } };
  const y = { stacked, border: { display: false }, ticks: format ? { callback: (value) => format(value) } : {} };
  const legend = { display: isRing || series.length > 1 || stacked, position: isRing ? "right" : "top", align: "end" };
  const label = ({ dataset, parsed }) => `${dataset.label}: ${format(parsed.y)}`;
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: isRing || kind === "scatter" ? {} : { mode: "index", intersect: false },
    scales: isRing ? {} : { x, y },
    plugins: { legend: { ...legend, labels: { boxWidth: 12 } }, tooltip: { callbacks: format ? { label } : {} } },
  };
  const canvas = h("canvas", { role: "img", "aria-label": title });
  const box = h("div.chart", canvas);
  forgetOldCharts();
  new Chart(canvas, { type: stacked ? "bar" : kind, data: { labels, datasets: series.map(dataset) }, options });
  return box;
}

/** The library keeps each until it is destroyed. The newest few may be on views that are only hidden. */
function forgetOldCharts() {
  for (const old of Object.values(Chart.instances).slice(0, -20)) if (!old.canvas.isConnected) old.destroy();
}

export async function chartBuilder(result) {
  const { columns } = result;
  const numbers = [...columns.keys()].filter((at) => isNumeric(columns[at]));
  if (!numbers.length) return hint("A chart needs a column of numbers.");
  const loaded = await result.first(MOST_ROWS + 1);
  const rows = loaded.slice(0, MOST_ROWS);
  const [x = 0, second] = [...columns.keys()].filter((at) => !numbers.includes(at));
  const repeats = new Set(rows.map((row) => row[x])).size < rows.length;
  const kind = /^(date|timestamp)/.test(columns[x].type) ? "line" : "bar";
  const choice = { kind, x, y: numbers.find((at) => at !== x) ?? x, split: repeats ? (second ?? "") : "" };
  const figure = h("div.figure");

  const draw = () => {
    const measures = choice.y === "all" ? numbers.filter((at) => at !== Number(choice.x)) : [choice.y];
    const title = `${measures.map((at) => columns[at].name).join(", ")} by ${columns[choice.x].name}`;
    const { notes, ...data } = shape(rows, columns, { ...choice, measures });
    if (loaded.length > MOST_ROWS) notes.unshift(`Only the first ${count(MOST_ROWS)} rows are drawn.`);
    fill(figure, chart({ kind: choice.kind, title, ...data }), notes.length > 0 && h("p.notice", notes.join(" ")));
  };
  const named = (places) => [...places].map((at) => [at, columns[at].name]);
  const chooser = (label, key, options) =>
    field(label, select(label, options, choice[key], (value) => draw((choice[key] = value))));
  draw();
  const controls = [
    chooser("Kind", "kind", KINDS),
    chooser("X", "x", named(columns.keys())),
    chooser("Y", "y", [...named(numbers), ...(numbers.length > 1 ? [["all", "All numbers"]] : [])]),
    chooser("Split by", "split", [["", "Nothing"], ...named(columns.keys())]),
  ];
  return [h("div.bar", controls), figure];
}

/** Gives the labels and the series, and notes on what was summed or left out. */
function shape(rows, columns, { kind, x, measures, split }) {
  const [notes, name] = [new Set(), (text) => text ?? "NULL"];
  const groups = [...Map.groupBy(rows, (row) => (split === "" ? "" : name(row[split])))];
  const all = groups.flatMap(([group, rows]) => measures.map((at) => ({ group, rows, at })));
  if (all.length > COLOURS.length) notes.add(`Only the first ${COLOURS.length} of ${count(all.length)} series are drawn.`);
  const labels = [...new Set(rows.map((row) => name(row[x])))];
  const isPlotted = kind === "scatter";
  if (isPlotted && !isNumeric(columns[x])) notes.add("Points need a column of numbers as X.");
  const series = all.slice(0, COLOURS.length).map(({ group, rows, at }) => {
    const label = [group, (split === "" || measures.length > 1) && columns[at].name].filter(Boolean).join(": ");
    const known = rows.filter((row) => row[at] !== null);
    if (isPlotted) return [label, known.map((row) => ({ x: Number(row[x] ?? NaN), y: Number(row[at]) }))];
    const sums = new Map();
    for (const row of known) sums.set(name(row[x]), (sums.get(name(row[x])) ?? 0) + Number(row[at]));
    if (sums.size < known.length) notes.add("Rows with the same X are summed.");
    return [label, labels.map((label) => sums.get(label) ?? null)];
  });
  return { labels: isPlotted ? [] : labels, series, notes: [...notes] };
}

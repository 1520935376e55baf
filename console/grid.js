// A result's rows, a page at a time.

import { download } from "./csv.js";
import { failure, fill, h, load } from "./dom.js";
import { count, isNumeric } from "./format.js";

const PAGE_ROWS = 100;
/** A click shows the rest. */
const CELL_CHARACTERS = 200;

export function grid(result) {
  const [rows, pager, problem] = [h("div.scroll"), h("span.pager"), h("div")];
  const kinds = result.columns.map((column) => (isNumeric(column) ? "number" : null));
  const head = () => result.columns.map(({ name, type }, at) => h("th", { class: kinds[at] }, name, h("small", type)));

  function cell(text, at) {
    if (text === null) return h("td", { class: kinds[at] }, h("span.null", "NULL"));
    const shown = result.columns[at].type === "boolean" ? String(text === "t") : text;
    const open = ({ target }) => fill(target, shown).classList.add("open");
    const short = shown.length > CELL_CHARACTERS ? `${shown.slice(0, CELL_CHARACTERS)}…` : shown;
    return h("td", { class: kinds[at], onclick: (event) => shown.length > 40 && !event.target.matches(".open") && open(event) }, short);
  }

  const show = (start) =>
    load(rows, async () => {
      const loaded = await result.first(start + PAGE_ROWS + 1);
      const page = loaded.slice(start, start + PAGE_ROWS);
      const turn = (label, to, isPossible) => h("button", { disabled: !isPossible, onclick: () => show(to) }, label);
      const whole = result.total === undefined ? "" : ` of ${count(result.total)}`;
      fill(
        pager,
        h("span.quiet", page.length ? `${count(start + 1)}–${count(start + page.length)}${whole}` : "No rows"),
        turn("Previous", start - PAGE_ROWS, start > 0),
        turn("Next", start + PAGE_ROWS, loaded.length > start + PAGE_ROWS),
      );
      rows.scrollTop = 0;
      const line = (row, index) => h("tr", h("th", count(start + index + 1)), row.map(cell));
      return h("table.grid", h("thead", h("tr", h("th"), head())), h("tbody", page.map(line)));
    });

  const onclick = async () => {
    save.disabled = true;
    await download(result).then(() => fill(problem), (error) => fill(problem, failure(error)));
    save.disabled = false;
  };
  const save = h("button.end", { onclick }, "Download CSV");
  show(0);
  return [problem, rows, h("div.bar.foot", pager, save)];
}

// Building the page. A string that is given as a child becomes text, so data is never read as markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("button.primary", { onclick }, "Run")`. The attributes may be left out. */
export const h = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) => build((tag) => document.createElementNS(SVG, tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child !== false && child != null) all.append(child);
  element.replaceChildren(all);
  return element;
}

export const hint = (text) => h("p.hint", text);
export const badge = (status) => h("span.badge", { "data-status": status }, status);
export const field = (label, control) => h("label.field", h("span", label), control);
export const card = (title, ...content) => h("section.card", { "aria-label": title }, h("h2", title), content);

export function failure({ message, sqlstate }) {
  return h("div.failure", { role: "alert" }, h("pre", message), sqlstate && h("small", `SQLSTATE ${sqlstate}`));
}

/** `options` are pairs of a value and its label. */
export function select(label, options, chosen, onchange) {
  const option = ([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text);
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) }, options.map(option));
}

const loads = new WeakMap();

/** Fills the element with what `make` gives, or with its error. Of loads that overlap, the last to begin is shown. */
export async function load(element, make) {
  const own = {};
  loads.set(element, own);
  element.setAttribute("aria-busy", "true");
  const content = await Promise.resolve().then(make).catch(failure);
  if (loads.get(element) !== own) return;
  element.removeAttribute("aria-busy");
  fill(element, content);
}

/** A column is `[heading, cell(row), class]`. With `onpick` rows can be chosen. */
export function table(columns, rows, onpick) {
  if (!rows.length) return hint("There is nothing here yet.");
  const line = (row) => {
    const element = h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))));
    if (!onpick) return element;
    const pick = () => {
      element.parentElement.querySelector("[aria-current]")?.removeAttribute("aria-current");
      element.setAttribute("aria-current", "true");
      onpick(row);
    };
    element.tabIndex = 0;
    element.addEventListener("click", pick);
    element.addEventListener("keydown", (event) => event.key === "Enter" && pick());
    return element;
  };
  const head = h("tr", columns.map(([heading, , kind]) => h("th", { class: kind }, heading)));
  return h("div.scroll", h("table.list", h("thead", head), h("tbody", rows.map(line))));
}

// What the user may see of the warehouse's tables, and the browser for it.

import { ask } from "./api.js";
import { fill, h, hint, load } from "./dom.js";
import { identifier, literal } from "./format.js";

/** Of one schema. The search finds the others. */
const TABLES_SHOWN = 500;
const SHORT_TYPES = {
  "character varying": "varchar",
  character: "char",
  "double precision": "double",
  "timestamp without time zone": "timestamp",
  "timestamp with time zone": "timestamptz",
  "time without time zone": "time",
  "time with time zone": "timetz",
};

export class Catalog {
  #answers = new Map();

  forget() {
    this.#answers.clear();
  }

  tables() {
    const sql = `SELECT table_schema AS schema, table_name AS name, lower(table_type) AS type FROM pg_catalog.svv_tables
      WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2`;
    const path = ({ schema, name }) => (schema === "public" ? [name] : [schema, name]).map(identifier).join(".");
    return this.#remembered(sql, (it) => ({ ...it, type: it.type.replace("base ", ""), sql: path(it) }));
  }

  columns({ schema, name }) {
    const sql = `SELECT column_name AS name, data_type AS type FROM pg_catalog.svv_columns
      WHERE table_schema = ${literal(schema)} AND table_name = ${literal(name)} ORDER BY ordinal_position`;
    return this.#remembered(sql, (it) => ({ ...it, type: SHORT_TYPES[it.type] ?? it.type }));
  }

  #remembered(sql, shape) {
    if (!this.#answers.has(sql)) {
      const answer = ask(sql).then((rows) => rows.map(shape));
      this.#answers.set(sql, answer);
      answer.catch(() => this.#answers.delete(sql));
    }
    return this.#answers.get(sql);
  }
}

export function schemaBrowser(catalog, { oninsert, onpreview }) {
  const opened = new Set();
  const tree = h("div.tree");
  const search = h("input", { type: "search", placeholder: "Find a table", "aria-label": "Find a table", oninput: show });

  /** Its content is made when it is first opened. */
  function branch(key, isOpen, heading, make) {
    const content = h("div");
    const ontoggle = () => {
      if (element.open && !content.firstChild) load(content, make);
      if (!search.value) opened[element.open ? "add" : "delete"](key);
    };
    const element = h("details", { open: isOpen || opened.has(key), ontoggle }, h("summary", heading), content);
    return element;
  }

  function table(it) {
    const column = ({ name, type }) =>
      h("button.column", { title: name, onclick: () => oninsert(identifier(name)) }, h("span", name), h("small", type));
    const preview = h("button.link", { onclick: () => onpreview(`SELECT * FROM ${it.sql} LIMIT 100;`) }, "Preview rows");
    const heading = [h("span", { title: it.name }, it.name), it.type !== "table" && h("small", it.type)];
    return branch(`table ${it.sql}`, false, heading, async () => [(await catalog.columns(it)).map(column), preview]);
  }

  function show() {
    return load(tree, async () => {
      const wanted = search.value.trim().toLowerCase();
      const found = (await catalog.tables()).filter((it) => `${it.schema}.${it.name}`.toLowerCase().includes(wanted));
      const schemas = Map.groupBy(found, (it) => it.schema);
      if (!found.length) return hint(wanted ? "No table has such a name." : "There is no table that you may use.");
      return [...schemas].map(([name, tables]) =>
        branch(`schema ${name}`, Boolean(wanted) || schemas.size <= 3, [h("b", name), h("small", tables.length)], () => [
          tables.slice(0, TABLES_SHOWN).map(table),
          tables.length > TABLES_SHOWN && hint("Search to find the others."),
        ]),
      );
    });
  }

  function refresh() {
    catalog.forget();
    return show();
  }

  fill(tree, hint("Loading…"));
  show();
  const again = h("button", { onclick: refresh, title: "Read the tables again", "aria-label": "Refresh" }, "↻");
  return { element: h("aside", { "aria-label": "Schemas" }, h("div.bar", search, again), tree), refresh };
}

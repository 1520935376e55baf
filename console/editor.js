// The SQL editor, and what it offers to complete.

import { identifier } from "./format.js";

const { keyWordCompleter } = ace.require("ace/ext/language_tools");
const NAME = String.raw`(?:[a-z_][\w$]*|"[^"]+")`;
/** A table after FROM, JOIN or the like, and the word after it, which may be its alias. */
const MENTION = new RegExp(String.raw`(?:\b(?:from|join|into|update|table|using)\s+|,\s*)(?:(${NAME})\.)?(${NAME})(?=(?:\s+(?:as\s+)?(${NAME}))?)`, "gi");
const QUALIFIER = new RegExp(String.raw`(${NAME})\.[\w$]*$`, "i");
const MOST_MENTIONS = 30;

const plain = (name) => name?.replace(/^"|"$/g, "").toLowerCase();

export class Editor {
  #ace;

  /** Its text is kept under `draftKey` for as long as the tab is open. */
  constructor(element, { catalog, draftKey, onrun }) {
    const completers = [{ getCompletions: (...all) => complete(catalog, ...all), triggerCharacters: ["."] }];
    this.#ace = ace.edit(element, {
      mode: "ace/mode/redshift",
      value: sessionStorage.getItem(draftKey) ?? "",
      placeholder: "Write SQL here. Ctrl-Enter runs it, or the part that is selected.",
      textInputAriaLabel: "SQL",
      enableBasicAutocompletion: completers,
      enableLiveAutocompletion: completers,
      liveAutocompletionThreshold: 2,
      showPrintMargin: false,
      showFoldWidgets: false,
      tabSize: 2,
      fontSize: 13.5,
    });
    this.#ace.renderer.setScrollMargin(10, 10);
    this.#ace.commands.addCommand({ name: "run", bindKey: { win: "Ctrl-Enter", mac: "Cmd-Enter|Ctrl-Enter" }, exec: onrun });
    this.#ace.on("change", () => sessionStorage.setItem(draftKey, this.#ace.getValue()));
    new ResizeObserver(() => this.#ace.resize()).observe(element);
  }

  get sql() {
    this.#ace.completer?.detach();
    return this.#ace.getSelectedText().trim() || this.#ace.getValue().trim();
  }

  focus() {
    this.#ace.focus();
  }

  insert(text) {
    this.#ace.insert(text);
    this.focus();
  }

  /** Adds a statement after the others, and selects it. */
  append(sql) {
    this.#ace.navigateFileEnd();
    if (this.#ace.getValue().trim()) this.#ace.insert("\n\n");
    const { row, column } = this.#ace.getCursorPosition();
    this.#ace.session.insert({ row, column }, sql);
    this.#ace.selection.selectTo(row, column);
    this.focus();
  }
}

async function complete(catalog, editor, session, position, prefix, give) {
  const offer = (score, meta) => ({ name, type }) => ({ value: identifier(name), meta: meta ?? type, score });
  if (/string|comment/.test(session.getTokenAt(position.row, position.column)?.type)) return give(null, []);
  const tables = await catalog.tables().catch(() => []);
  const mentions = [...editor.getValue().matchAll(MENTION)].flatMap((found) => {
    const [schema, name, alias] = found.slice(1).map(plain);
    const named = tables.filter((table) => table.name === name && (!schema || table.schema === schema));
    return named.map((table) => ({ table, alias }));
  });
  const columnsOf = async (mentions) => {
    const distinct = [...new Set(mentions.map(({ table }) => table))].slice(0, MOST_MENTIONS);
    return (await Promise.all(distinct.map((table) => catalog.columns(table).catch(() => [])))).flat().map(offer(3));
  };
  const qualifier = plain(QUALIFIER.exec(session.getLine(position.row).slice(0, position.column))?.[1]);
  if (qualifier) {
    const columns = await columnsOf(mentions.filter(({ table, alias }) => [table.name, alias].includes(qualifier)));
    return give(null, [...columns, ...tables.filter((table) => table.schema === qualifier).map(offer(2))]);
  }
  const named = tables.map((table) => ({ ...offer(2, table.schema)(table), caption: table.name, value: table.sql }));
  const own = [...(await columnsOf(mentions)), ...named, ...[...new Set(tables.map((it) => it.schema))].map((name) => offer(1, "schema")({ name }))];
  keyWordCompleter.getCompletions(editor, session, position, prefix, (_, words) => give(null, [...own, ...words]));
}

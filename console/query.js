// The page on which SQL is written and run.

import { ask, editorSession, run } from "./api.js";
import { failure, field, fill, h, hint, load, select } from "./dom.js";
import { Editor } from "./editor.js";
import { duration, literal } from "./format.js";
import { results } from "./results.js";
import { Catalog, schemaBrowser } from "./schema.js";

const CHANGES_TABLES = /^(CREATE|ALTER|DROP|GRANT|REVOKE|COMMIT)/;
const CHANGES_SETTINGS = /^(SET|RESET|COMMIT|ROLLBACK|ALTER WORKGROUP|CREATE WORKGROUP|DROP WORKGROUP)/;
const LOST = "The session has ended, with its settings, its temporary tables and all that it had not committed. Nothing ran.";

export class QueryPage {
  #running;
  #browser;
  #output = h("section.output", { "aria-label": "Results" }, hint("Results appear here."));
  #button = h("button.primary", { onclick: () => (this.#running ? this.#cancel() : this.#runEditor()) }, "Run");
  #clock = h("span.quiet");
  #transaction = h("span");
  #workgroup = h("span.end");

  constructor(user) {
    const [catalog, box] = [new Catalog(), h("div.editor")];
    this.editor = new Editor(box, { catalog, draftKey: `mayfly.draft.${user}`, onrun: () => this.#runEditor() });
    this.#browser = schemaBrowser(catalog, {
      oninsert: (text) => this.editor.insert(text),
      onpreview: (sql) => {
        this.editor.append(sql);
        this.#run(sql);
      },
    });
    const bar = h("div.bar", this.#button, this.#clock, this.#transaction, this.#workgroup);
    this.element = h("div.query", this.#browser.element, h("div.desk", bar, h("div.sheet", box), this.#output));
    if (editorSession.get().user !== user) editorSession.set({ user });
    this.#showTransaction();
    this.#showWorkgroups();
  }

  /** Frees the locks of an open transaction. */
  async close() {
    const { session, transaction } = editorSession.get();
    if (transaction) await run("ROLLBACK", session);
  }

  #runEditor() {
    const { sql } = this.editor;
    if (sql) this.#run(sql);
  }

  #cancel() {
    this.#running.abort();
    fill(this.#button, "Cancelling…");
  }

  async #run(sql, isQuiet = false) {
    if (this.#running) return;
    this.#running = new AbortController();
    const [started, before] = [Date.now(), editorSession.get()];
    const ticking = setInterval(() => fill(this.#clock, duration(Math.round((Date.now() - started) / 1000))), 1000);
    fill(this.#button, "Cancel");
    this.#output.setAttribute("aria-busy", "true");
    try {
      const answer = await run(sql, before.session, this.#running.signal);
      const { session, transaction } = answer;
      editorSession.set({ ...before, session, transaction });
      if (answer.results.some(({ tag }) => CHANGES_SETTINGS.test(tag))) await this.#learnWorkgroup();
      if (answer.error || !isQuiet) fill(this.#output, results(answer));
      if (answer.results.some(({ tag }) => CHANGES_TABLES.test(tag)) || /\bcreate\b/i.test(sql)) this.#browser.refresh();
    } catch (error) {
      if (editorSession.isLost(error)) editorSession.set({ user: before.user });
      fill(this.#output, failure(editorSession.isLost(error) ? { message: LOST } : error));
    }
    clearInterval(ticking);
    this.#running = undefined;
    fill(this.#clock);
    fill(this.#button, "Run");
    this.#output.removeAttribute("aria-busy");
    this.#showTransaction();
  }

  #showTransaction() {
    const { transaction } = editorSession.get();
    const text = transaction === "open" ? "In a transaction: COMMIT keeps its changes" : "The transaction has failed: ROLLBACK";
    fill(this.#transaction, transaction && h("span.badge", { "data-status": transaction }, text));
  }

  /** A session with temporary tables serves one request only, so the answer's takes its place. */
  async #learnWorkgroup() {
    const state = editorSession.get();
    if (state.transaction) return;
    const { session, results } = await run("SHOW workgroup", state.session).catch(() => ({ ...state, results: [] }));
    editorSession.set({ ...state, session, workgroup: (await results[0]?.first(1))?.[0][0] });
    this.#showWorkgroups();
  }

  #showWorkgroups() {
    load(this.#workgroup, async () => {
      const all = await ask("SELECT workgroup, current_setting('workgroup') AS usual FROM pg_catalog.svv_workgroups ORDER BY 1");
      const options = all.map((it) => [it.workgroup, it.workgroup]);
      const choose = (name) => this.#run(`SET workgroup TO ${literal(name)}`, true);
      const own = editorSession.get().workgroup ?? all[0]?.usual;
      return all.length > 1 && field("Workgroup", select("Workgroup", options, own, choose));
    });
  }
}

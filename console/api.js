// The HTTP API, as docs/http-api.md describes it.

import { literal } from "./format.js";

const LOGIN = "mayfly.login";
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [100, 2000];
const SESSION_EXPIRED = "08003";

/** It is kept for this tab only. */
export const login = () => JSON.parse(sessionStorage.getItem(LOGIN));

export async function signIn(user, password) {
  sessionStorage.setItem(LOGIN, JSON.stringify(await call("POST", "sign-in", { user, password }, null)));
}

export async function useToken(token) {
  await call("POST", "statements", { sql: "SET query_group TO 'console'" }, token);
  sessionStorage.setItem(LOGIN, JSON.stringify({ token }));
}

/** A token that the user has brought stays theirs. */
export async function signOut() {
  const id = login()?.token_id;
  if (id) await ask(`DROP TOKEN ${literal(id)}`).catch(() => {});
  sessionStorage.clear();
  location.reload();
}

async function call(method, path, body, token = login()?.token) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch(`v1/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The warehouse did not answer. A statement that was sent may have run: see History.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  if (response.status === 401 && login()) {
    sessionStorage.removeItem(LOGIN);
    location.reload();
  }
  const { message = `The server answered with status ${response.status}.`, sqlstate } = answer.error ?? answer;
  throw Object.assign(new Error(message), { sqlstate });
}

/** One statement's result. Its pages after the first are fetched when they are needed. */
export class Result {
  #pages;
  #first;
  #loading = Promise.resolve();
  rows = [];

  constructor(id, part) {
    const { tag, columns, stats, bill, statement, notices = [] } = part;
    Object.assign(this, { id, tag, columns, stats, bill, statement, notices });
    this.#first = part;
  }

  /** Its name in the history. */
  get key() {
    return `${this.id}/${this.statement}`;
  }

  /** Of all its rows, if that is known. */
  get total() {
    const counted = /^(?:SELECT|FETCH) (\d+)$/.exec(this.tag);
    return counted ? Number(counted[1]) : this.#first.more ? undefined : this.#first.rows.length;
  }

  async *pages() {
    let wide = "";
    for (let part = this.#first, page = 1; ; page++) {
      wide += part.fragment?.text ?? "";
      yield part.fragment?.last ? [JSON.parse(wide)] : part.rows;
      if (part.fragment?.last) wide = "";
      if (!part.more) return;
      [part] = (await call("GET", `statements/${this.id}?page=${this.statement}.${page}`)).results;
    }
  }

  /** The first `count` rows, or all if there are fewer. */
  async first(count) {
    const fetchMore = async () => {
      if (!this.#pages) [this.#pages, this.rows] = [this.pages(), []];
      const pages = this.#pages;
      // A failure ends the generator, so the next try begins anew.
      this.#pages = undefined;
      for (let page; this.rows.length < count && !(page = await pages.next()).done; ) {
        this.rows = this.rows.concat(page.value);
      }
      this.#pages = pages;
    };
    await (this.#loading = this.#loading.then(fetchMore, fetchMore));
    return this.rows.slice(0, count);
  }
}

/** Runs a script to its end, and gives the last answer with all the results. `signal` cancels it. */
export async function run(sql, session, signal) {
  let answer = await call("POST", "statements", { sql, session });
  const results = [];
  for (let pause = FIRST_PAUSE_MS, isCancelled = false; ; pause = Math.min(pause * 1.3, LONGEST_PAUSE_MS)) {
    results.push(...answer.results.map((part) => new Result(answer.id, part)));
    const last = answer.results.at(-1);
    const next = last?.more ? `${last.statement + 1}.0` : answer.next;
    if (next === null) break;
    if (signal?.aborted && !isCancelled) isCancelled = await call("DELETE", `statements/${answer.id}`);
    if (!last) await new Promise((resume) => setTimeout(resume, pause));
    answer = await call("GET", `statements/${answer.id}?page=${next}`);
  }
  return { ...answer, results };
}

let ownSession;

/** The console's own question. Its rows are objects. */
export async function ask(sql, mayRetry = true) {
  ownSession ??= run("SET query_group TO 'console'; SET default_transaction_read_only TO off");
  try {
    const { error, results } = await run(sql, (await ownSession).session);
    if (error) throw Object.assign(new Error(error.message), error);
    const result = results.at(-1);
    const named = (row) => Object.fromEntries(result.columns.map(({ name }, index) => [name, row[index]]));
    return (await result.first(Infinity)).map(named);
  } catch (error) {
    ownSession = undefined;
    if (mayRetry && error.sqlstate === SESSION_EXPIRED) return ask(sql, false);
    throw error;
  }
}

/** The editor's session, which outlasts a reload of the page. */
export const editorSession = {
  get: () => JSON.parse(sessionStorage.getItem("mayfly.session")) ?? {},
  set: (state) => sessionStorage.setItem("mayfly.session", JSON.stringify(state)),
  isLost: (error) => [SESSION_EXPIRED, "55006"].includes(error.sqlstate),
};

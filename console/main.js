// Signing in, and the frame around the pages.

import { ask, login, signIn, signOut, useToken } from "./api.js";
import { billPage } from "./bill.js";
import { failure, field, fill, h } from "./dom.js";
import { historyPage } from "./history.js";
import { pipelinesPage } from "./pipelines.js";
import { QueryPage } from "./query.js";

const brand = () => h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Mayfly");

function showSignIn(withToken = false) {
  const input = (type, autocomplete) => h("input", { type, autocomplete, required: true, spellcheck: "false" });
  const [user, secret] = [input("text", "username"), input("password", withToken ? "off" : "current-password")];
  const [button, problem] = [h("button.primary", "Sign in"), h("div")];
  const onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    try {
      await (withToken ? useToken(secret.value.trim()) : signIn(user.value.trim(), secret.value));
      await showPages();
    } catch (error) {
      fill(problem, failure({ message: error.message }));
      button.disabled = false;
    }
  };
  const other = withToken ? "Use a password instead" : "Use a token instead";
  const fields = withToken ? field("Token", secret) : [field("User", user), field("Password", secret)];
  const swap = h("button.link", { type: "button", onclick: () => showSignIn(!withToken) }, other);
  fill(document.body, h("form.sign-in", { onsubmit }, brand(), fields, problem, button, swap));
  (withToken ? secret : user).focus();
}

async function showPages() {
  const [{ name }] = await ask("SELECT current_user AS name");
  const query = new QueryPage(name);
  const edit = (sql) => {
    location.hash = "query";
    query.editor.append(sql);
  };
  const pages = { Query: () => query.element, History: () => historyPage(edit), Bill: billPage, Pipelines: pipelinesPage };
  const links = Object.keys(pages).map((title) => h("a", { href: `#${title.toLowerCase()}` }, title));
  const main = h("main");
  const show = () => {
    const current = links.find((link) => link.hash === location.hash) ?? links[0];
    for (const link of links) link.setAttribute("aria-current", link === current ? "page" : "false");
    document.title = `${current.text} · Mayfly`;
    fill(main, pages[current.text]());
    if (current === links[0]) query.editor.focus();
  };
  const leave = h("button.link", { onclick: () => query.close().finally(signOut) }, "Sign out");
  fill(document.body, h("header", brand(), h("nav", links), h("span.user", name), leave), main);
  addEventListener("hashchange", show);
  show();
}

if (login()) {
  const leave = h("button", { onclick: signOut }, "Sign out");
  showPages().catch((error) => fill(document.body, h("div.sign-in", brand(), failure(error), leave)));
} else {
  showSignIn();
}

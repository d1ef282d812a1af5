// Signing in, the tabs, and the page that the address names.
//
// A page is made by a function of an AbortSignal, which fires when it is left, and the rest of its address. It has:
//   title(), view()   what to show
//   watches           its data, reloaded on arrival, after a command and after a break in the stream
//   heard(commit)     called for each new commit of the tenant
//   tick()            called every few seconds, since a lease lapses without a commit

import { listen, session, signIn, signOut } from "./api.js";
import { attentionPage } from "./attention.js";
import { cellPage } from "./cell.js";
import { cellsPage } from "./cells.js";
import { problem } from "./parts.js";
import { h, redraw, show } from "./screen.js";
import { statesPage } from "./states.js";

const TABS = [
  { path: "attention", title: "Attention", page: attentionPage },
  { path: "cells", title: "Cells", page: cellsPage, itemPage: cellPage },
  { path: "state", title: "State", page: statesPage },
];
const TICK_MS = 5000;

let tab, page, visit, address;

const brand = () => h("span.brand", h("img", { src: "icon.svg", alt: "" }), "cell");
const reload = () => page.watches.forEach((watch) => watch.now());

function navigate() {
  address = location.hash;
  const [, path, ...rest] = address.split("/");
  visit?.abort();
  visit = new AbortController();
  tab = TABS.find((candidate) => candidate.path === path) ?? TABS[0];
  page = ((rest[0] && tab.itemPage) || tab.page)(visit.signal, ...rest);
  reload();
  show(shell);
  scrollTo(0, 0);
}

function shell() {
  document.title = `${page.title()} · cell`;
  const link = (each) => h("a", { href: `#/${each.path}`, "aria-current": each === tab && "page" }, each.title);
  return [
    h(
      "header.bar",
      brand(),
      h("nav", TABS.map(link)),
      h(`span.link-state.${session.live ? "good" : "bad"}`, { role: "status" }, session.live ? "Live" : "Connecting…"),
      h("span.who", h("b", session.tenant), ` · ${session.role}`),
      h("button", { onclick: signOut }, "Sign out"),
    ),
    h("main", { key: address }, page.view()),
  ];
}

function signInForm(error) {
  const onsubmit = (event) => {
    event.preventDefault();
    enter(event.target.querySelector("input").value.trim());
  };
  const field = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  return h(
    "form.sign-in.panel",
    { onsubmit },
    h("h1", brand()),
    h("label", "API key", field),
    h("button.primary", "Sign in"),
    problem(error),
    h("p.quiet", h("code", "cell key create --role operator"), " makes a key. It is kept only until this tab closes."),
  );
}

async function enter(key) {
  try {
    await signIn(key);
  } catch (error) {
    return show(() => signInForm(error));
  }
  if (page) return; // the form was sent twice
  navigate();
  addEventListener("hashchange", navigate);
  addEventListener("commanded", reload);
  listen(
    (commit) => page.heard(commit),
    () => (page.watches.forEach((watch) => watch.soon()), redraw()),
  );
  setInterval(() => (page.tick(), redraw()), TICK_MS);
}

if (session.key) enter(session.key);
else show(signInForm);

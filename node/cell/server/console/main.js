// Signing in, the tabs, and the page that the address names.
//
// A page is made by a function of an AbortSignal, which fires when the page is left. It has:
//   title(), view()   what to show
//   watches           its data, reloaded on arrival, after a command, after a break in the stream and every few seconds
//   heard(commit)     optional: says which watches a new commit of the tenant outdates. Without it, all are reloaded
//   moved()           optional: called when the address changes within the page

import { address, followAddress } from "./address.js";
import { acceptInvitation, session, signIn, signOut, takeSignOutReason } from "./api.js";
import { connect, connection } from "./connection.js";
import { dialogView, leaveDialog } from "./dialog.js";
import { hearFaults, noticeView } from "./notices.js";
import { attentionPage } from "./pages/attention.js";
import { cellPage } from "./pages/cell/page.js";
import { cellsPage } from "./pages/cells.js";
import { faultsPage } from "./pages/faults.js";
import { overviewPage } from "./pages/overview.js";
import { programPage, programsPage } from "./pages/programs.js";
import { statesPage } from "./pages/states.js";
import { timersPage } from "./pages/timers.js";
import { problem, timeOf } from "./parts.js";
import { withoutShell } from "./refusals.js";
import { h, redraw, show } from "./screen.js";

// `page` is at #/PATH, and `itemPage` at #/PATH/ITEM.
const TABS = [
  { path: "attention", title: "Attention", page: attentionPage },
  { path: "overview", title: "Overview", page: overviewPage },
  { path: "programs", title: "Programs", page: programsPage, itemPage: programPage },
  { path: "cells", title: "Cells", page: cellsPage, itemPage: cellPage },
  { path: "faults", title: "Faults", page: faultsPage },
  { path: "timers", title: "Timers", page: timersPage },
  { path: "state", title: "State", page: statesPage },
];
const TICK_MS = 5000; // A lapsed lease or a purge makes no commit, so pages also ask this often.

let tab, page, visit, place;

const brand = () => h("span.brand", h("img", { src: "icon.svg", alt: "" }), "cell");
const reload = () => page.watches.forEach((watch) => watch.now());
const reloadSoon = (watches = page.watches) => watches.forEach((watch) => watch.soon());

function navigate() {
  const [path, item = ""] = address.path;
  tab = TABS.find((candidate) => candidate.path === path) ?? TABS[0];
  if (place === `${tab.path}/${item}`) {
    page.moved?.();
    return redraw();
  }
  place = `${tab.path}/${item}`;
  visit?.abort();
  visit = new AbortController();
  page = ((item && tab.itemPage) || tab.page)(visit.signal);
  reload();
  show("app", shell);
  leaveDialog();
  scrollTo(0, 0);
  if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
}

/** "Live" is a promise that the page shows how things stand, so every doubt about that comes first. */
function freshness() {
  if (!connection.isAnswering) return { tone: "bad", words: "No answer" };
  if (!connection.isStreaming) return { tone: "ask", words: "Connecting…" };
  if (page.watches.some(({ error }) => error && error.code !== "not-found"))
    return { tone: "bad", words: "Out of date" };
  if (page.watches.some(({ isBehind }) => isBehind)) return { tone: "ask", words: "Updating…" };
  return { tone: "good", words: "Live" };
}

function shell() {
  document.title = `${page.title()} · cell`;
  const link = (each) => h("a", { href: `#/${each.path}`, "aria-current": each === tab && "page" }, each.title);
  const { tone, words } = freshness();
  const silence = `The server has not answered since ${timeOf(connection.answeredAt)}. This page may be out of date.`;
  return [
    h(
      "header.bar",
      brand(),
      h("nav", TABS.map(link)),
      h(`span.freshness.${tone}`, { role: "status" }, words),
      h("span.who", h("b", session.tenant), ` · ${session.role}`),
      h("button", { onclick: () => signOut() }, "Sign out"),
    ),
    !connection.isAnswering && h("p.banner.bad", { role: "alert" }, silence),
    h("main", { key: place, tabindex: -1 }, page.view()),
  ];
}

function showSignIn({ error = null, isBusy = false }) {
  const onsubmit = (event) => {
    event.preventDefault();
    enter(event.target.elements.key.value.trim());
  };
  const field = { type: "password", name: "key", required: true, autocomplete: "off", pattern: "[ -~]+" };
  show("app", () =>
    h(
      "form.sign-in.panel",
      { onsubmit },
      h("h1", brand()),
      h("label", "API key or token", h("input", field)),
      h("button.primary", { disabled: isBusy }, isBusy ? "Signing in…" : "Sign in"),
      problem(error),
      h(
        "p.quiet",
        h("code", "cell key create --role operator"),
        " makes a key. This tab forgets it when it is closed.",
      ),
    ),
  );
  document.querySelector("input").focus();
}

async function enter(key) {
  showSignIn({ isBusy: true });
  try {
    await signIn(key);
  } catch (error) {
    return showSignIn({ error });
  }
  followAddress(navigate);
  show("dialog", dialogView);
  show("notices", noticeView);
  addEventListener("commanded", reload);
  connect({
    onCommit(commit) {
      hearFaults(commit);
      reloadSoon(page.heard?.(commit));
    },
    onChange() {
      if (connection.isAnswering) reloadSoon();
      redraw();
    },
  });
  setInterval(() => {
    reloadSoon();
    redraw();
  }, TICK_MS);
}

function enterByLink(token) {
  history.replaceState(null, "", "#/overview");
  showSignIn({ isBusy: true });
  acceptInvitation(token).then(enter, (error) => showSignIn({ error }));
}

const invitation = () => location.hash.match(/^#\/sign-in\/(\w+)$/)?.[1];
const reason = takeSignOutReason();
// A link that is pasted into an open tab changes only the part after the `#`, which loads nothing.
addEventListener("hashchange", () => invitation() && location.reload());
if (invitation()) enterByLink(invitation());
else if (session.key) enter(session.key);
else showSignIn({ error: reason && new Error(`You were signed out. ${withoutShell(reason)}`) });

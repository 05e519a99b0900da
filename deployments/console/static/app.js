// Shows the page that the address names, to a caller who may see it.
//
// A page's module exports `refresh`, which reads from the server and draws, and `REFRESH_MS`. If it
// exports `enter`, that is called with the address's parameters whenever the page comes into view.

import * as audit from "./audit/page.js";
import * as chat from "./chat/page.js";
import * as cluster from "./cluster/page.js";
import * as keys from "./keys/page.js";
import { byId, el, redraw } from "./lib/dom.js";
import { startPolling, stopPolling } from "./lib/polling.js";
import { caller, identify, session } from "./lib/session.js";
import "./lib/theme.js";
import * as models from "./models/page.js";
import * as usage from "./usage/page.js";

const PAGES = [
  { name: "chat", title: "Chat", module: chat },
  { name: "models", title: "Models", module: models, adminOnly: true },
  { name: "cluster", title: "Cluster", module: cluster, adminOnly: true },
  { name: "keys", title: "Keys", module: keys, adminOnly: true },
  { name: "usage", title: "Usage", module: usage },
  { name: "audit", title: "Audit", module: audit, adminOnly: true },
];

function showSection(id) {
  for (const section of document.querySelectorAll("main > section")) {
    section.hidden = section.id !== id;
  }
}

function drawNavigation(pages, current) {
  const links = pages.map((page) => {
    const ariaCurrent = page === current ? "page" : null;
    return el("a", { href: `#${page.name}`, ariaCurrent }, page.title);
  });
  redraw(byId("pages"), links);
  byId("pages").hidden = false;
}

/** Some forms take their defaults and their checks from the page's lists, so they wait for those. */
async function refresh(page) {
  await page.module.refresh();
  const openers = byId(`page-${page.name}`).querySelectorAll("[data-needs-lists]");
  for (const opener of openers) opener.disabled = false;
}

function openPage() {
  if (!caller()) return;
  const allowed = PAGES.filter((page) => caller().admin || !page.adminOnly);
  const [name, parameters] = location.hash.slice(1).split("?");
  const fallback = PAGES.some((page) => page.name === name) ? "usage" : "chat";
  const find = (wanted) => allowed.find((page) => page.name === wanted);
  const page = find(name) ?? find(fallback);

  document.title = `${page.title} · Rayloom`;
  drawNavigation(allowed, page);
  showSection(`page-${page.name}`);
  const main = document.querySelector("main");
  main.scrollTop = 0;
  main.focus();
  page.module.enter?.(new URLSearchParams(parameters));
  startPolling(() => refresh(page), page.module.REFRESH_MS);
}

session.addEventListener("signin", openPage);
session.addEventListener("signout", () => {
  stopPolling();
  document.title = "Sign in · Rayloom";
  byId("pages").hidden = true;
  showSection("sign-in");
});
addEventListener("hashchange", openPage);

// Signing in replaces this with the page's own polling.
startPolling(identify, 2000);

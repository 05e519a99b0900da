// Shows the page that the address names, keeps it fresh, and asks for a key when the server does.

import { auth, savedKey, saveKey } from "./api.js";
import { byId, setText } from "./dom.js";
import * as chat from "./pages/chat.js";
import * as cluster from "./pages/cluster.js";
import * as keys from "./pages/keys.js";
import * as models from "./pages/models.js";
import "./theme.js";

const PAGES = { chat, models, cluster, keys };
const signIn = byId("sign-in-form");
let visit = 0;

function show(id) {
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== id;
  showSignOut();
}

function showSignOut() {
  byId("sign-out").hidden = !savedKey() || !byId("sign-in").hidden;
}

async function open() {
  const name = Object.keys(PAGES).find((each) => `#${each}` === location.hash) ?? "chat";
  const page = PAGES[name];
  const thisVisit = ++visit;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Rayloom`;
  }
  if (!byId("sign-in").hidden) await refresh(name, page); // so that a wrong key does not flash the page
  if (thisVisit !== visit) return;
  show(`page-${name}`);
  while (thisVisit === visit && (document.hidden || (await refresh(name, page)))) {
    await new Promise((resolve) => setTimeout(resolve, page.REFRESH_MS));
  }
}

/** Returns whether it is worth asking again. */
async function refresh(name, page) {
  const problem = await page.refresh().then(() => null, (error) => error);
  const forbidden = problem?.code === "admin_key_required";
  const message = forbidden ? "This page needs an admin key. Sign out to enter another." : problem?.message;
  setText(byId(`${name}-status`), problem?.status === 401 ? "" : (message ?? ""));
  byId(`page-${name}`).classList.toggle("forbidden", forbidden);
  return !forbidden;
}

function askForKey(problem) {
  visit++;
  saveKey(null);
  cluster.pause();
  // What was typed into a dialog is less urgent than the reason why it cannot be saved. A new secret is not.
  for (const dialog of document.querySelectorAll("dialog[open]:not(#secret-dialog)")) dialog.close();
  show("sign-in");
  byId("sign-in-error").textContent = problem;
  signIn.elements.key.select();
}

auth.addEventListener("change", showSignOut);
auth.addEventListener("refused", ({ detail }) => {
  const onlyAsks = detail?.code === "missing_api_key" && detail.message.startsWith("Send an API key");
  askForKey(onlyAsks ? "" : (detail?.message ?? ""));
});

signIn.onsubmit = async (event) => {
  event.preventDefault();
  const key = signIn.elements.key.value.trim();
  if (!/^[ -~]+$/.test(key)) return askForKey("That holds a character that no key has. Copy it again.");
  saveKey(key);
  open();
};

byId("sign-out").onclick = () => {
  saveKey(null);
  location.reload(); // forgets the conversation and the usage too
};

addEventListener("hashchange", open);
open();

// The Keys page.

import { list, withQuery } from "../lib/api.js";
import { byId, el, redraw } from "../lib/dom.js";
import { refreshNow } from "../lib/polling.js";
import {
  actions,
  emptyState,
  hint,
  LongList,
  nameAndId,
  rowButton,
  userText,
} from "../lib/widgets.js";
import { create, edit, revoke, rotate } from "./actions.js";
import { describeBudget, describeLimits } from "./limits.js";
import { describeState } from "./states.js";
import { drawTeams } from "./teams.js";

export const REFRESH_MS = 5000;

const search = byId("keys-search");
const showsRevoked = byId("keys-revoked");
const keyList = new LongList(drawKeys);
let keys = [];
let teams = [];

export async function refresh() {
  const keysPath = withQuery("admin/keys", { include_revoked: showsRevoked.checked });
  [keys, teams] = await Promise.all([list(keysPath), list("admin/teams")]);
  drawKeys();
  drawTeams(teams, keys);
}

const teamNameOf = (key) => teams.find(({ id }) => id === key.team)?.name ?? key.team;

function roleOf(key) {
  return [key.admin ? "Admin" : "User", key.team && hint("in ", userText(teamNameOf(key)))];
}

function budgetOf(key) {
  const hasTeamBudget = teams.some(({ id, budget }) => id === key.team && budget);
  return key.budget_remaining === null && hasTeamBudget ? hint("Its team's") : describeBudget(key);
}

function buttons(key) {
  const usage = el(
    "a",
    { href: `#usage?key_id=${key.id}`, ariaLabel: `Usage of ${key.name}` },
    "Usage",
  );
  if (key.revoked) return actions(usage);
  if (key.source !== "created") {
    return actions(usage, hint(key.source === "file" ? "From a file" : "From the environment"));
  }
  return actions(
    usage,
    rowButton("Edit", key.name, () => edit(key, keys, teams)),
    rowButton("Rotate", key.name, () => rotate(key)),
    rowButton("Revoke", key.name, () => revoke(key, keys)),
  );
}

const COLUMNS = [
  { title: "Key", cell: (key) => nameAndId(key.name, key.id), className: "whole" },
  { title: "Role", cell: roleOf },
  { title: "State", cell: describeState },
  { title: "Limits", cell: (key) => describeLimits(key, "Default") },
  { title: "Budget", cell: budgetOf },
  { title: "Actions", cell: buttons, className: "controls" },
];

function drawKeys() {
  const wanted = search.value.trim().toLowerCase();
  const matches = (key) =>
    [key.name, key.id, teamNameOf(key)].join("\n").toLowerCase().includes(wanted);
  const found = wanted ? keys.filter(matches) : keys;
  const newestFirst = found.toSorted((a, b) => (b.created ?? 0) - (a.created ?? 0));
  let shown = keyList.table(COLUMNS, newestFirst, ({ id }) => id);
  if (!found.length) shown = emptyState("No key matches", "Try a part of its name or id.");
  if (!keys.length) {
    const text =
      "The first must be an admin key. " +
      "From then on every request needs a key, unless auth is disabled.";
    shown = emptyState("No keys yet", text);
  }
  redraw(byId("keys-list"), shown);
}

search.oninput = drawKeys;
showsRevoked.onchange = refreshNow;
byId("keys-add").onclick = () => create(keys, teams);

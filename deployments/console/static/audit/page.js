// The Audit page: who has changed what, or has tried to.

import { choicesOf, readAllKeys } from "../keys/choices.js";
import { list } from "../lib/api.js";
import { byId, el, redraw, setOptions } from "../lib/dom.js";
import { choice, day, elementsOf, readAll, text, wholeNumber } from "../lib/fields.js";
import { dateAndTime, plural } from "../lib/format.js";
import { Pager } from "../lib/pager.js";
import { refreshNow } from "../lib/polling.js";
import { badge, emptyState, hint, nameAndId, tableCard, userText } from "../lib/widgets.js";

export const REFRESH_MS = 10_000;

const ACTIONS = {
  create_key: "Create a key",
  change_key: "Change a key",
  rotate_key: "Rotate a key",
  revoke_key: "Revoke a key",
  create_team: "Create a team",
  change_team: "Change a team",
  delete_team: "Delete a team",
  add_model: "Add a model",
  change_model: "Change a model",
  load_model: "Load a model",
  unload_model: "Unload a model",
  remove_model: "Remove a model",
  pull_model: "Download a model",
  flush_cache: "Empty a cache",
  add_adapter: "Add an adapter",
  remove_adapter: "Remove an adapter",
  set_alias: "Set an alias",
  remove_alias: "Remove an alias",
  cancel_batch: "Cancel a batch",
  further_denials: "Further refused attempts",
};
const CLIENT_HUNG_UP = 499;

const form = byId("audit-filters");
const who = choice("key_id", "Who", [["", "Anyone"]]);
const filters = [
  day("start", "From"),
  day("end", "To"),
  who,
  choice("action", "Action", [["", "Any"], ...Object.entries(ACTIONS)]),
  text("target", "Target", { placeholder: "Name or id" }),
  wholeNumber("status", "HTTP status", { min: 100, max: 599, placeholder: "Any" }),
];
const pager = new Pager("admin/audit", 50);
/** The names of keys and teams by their ids. Null until they have been read on this visit. */
let namesById = null;

export function enter() {
  namesById = null;
}

export async function refresh() {
  if (!namesById) {
    const [keys, teams] = await Promise.all([readAllKeys(), list("admin/teams")]);
    namesById = new Map([...keys, ...teams].map(({ id, name }) => [id, name]));
    setOptions(who.control, choicesOf(keys, "Anyone", who.read()));
  }
  if (!form.checkValidity()) {
    const problem = "Enter whole dates from 2020 to 2099, and a status from 100 to 599.";
    redraw(byId("audit-list"), el("p.notice", { role: "alert" }, problem));
    return;
  }
  const wanted = readAll(filters);
  const entries = await pager.read({ ...wanted, target: idOf(wanted.target) });
  const advice = Object.values(wanted).some(Boolean)
    ? "Nothing matches. Clear a filter, or give a key's id if several have its name."
    : "Every change of a key, a team or a model shows here.";
  const shown = entries.length
    ? tableCard(COLUMNS, entries, ({ id }) => id)
    : emptyState("No entries", advice);
  redraw(byId("audit-list"), shown, pager.buttons());
}

/** The log knows a key or a team by its id, but the table shows its name. */
function idOf(target) {
  const named = [...namesById].filter(([, name]) => name === target);
  return named.length === 1 ? named[0][0] : target;
}

function outcome({ status, error, count }) {
  const attempts = count > 1 && hint(plural(count, "attempt"));
  if (status === null) return badge("under way", "busy");
  if (status === CLIENT_HUNG_UP) return [badge("not awaited", "busy"), hint("The client hung up")];
  if (status < 400) return badge("done", "good");
  const isRefused = status === 401 || status === 403;
  return [
    badge(isRefused ? "refused" : "failed", "bad"),
    hint(`${status} ${error ?? ""}`),
    attempts,
  ];
}

function target({ target }) {
  return namesById?.has(target) ? nameAndId(namesById.get(target), target) : userText(target);
}

const shownValue = (value) => ((value ?? null) === null ? "none" : JSON.stringify(value));

function changedRow({ table, old: before, new: after }) {
  const names = Object.keys({ ...before, ...after });
  const describe = (name) => {
    const values = [before, after].filter(Boolean).map((row) => shownValue(row[name]));
    return el("li", {}, `${name}: `, userText(values.join(" → ")));
  };
  let heading = `Changed in ${table}`;
  if (!before) heading = `Added to ${table}`;
  if (!after) heading = `Removed from ${table}`;
  return [hint(heading), el("ul", {}, names.map(describe))];
}

function action(entry) {
  const title = ACTIONS[entry.action] ?? entry.action;
  const asked = entry.request && Object.keys(entry.request).length > 0;
  if (!asked && !entry.changes.length) return title;
  const request = asked && [hint("Asked for"), el("code", {}, JSON.stringify(entry.request))];
  return el("details", {}, el("summary", {}, title), entry.changes.map(changedRow), request);
}

const COLUMNS = [
  { title: "When", cell: (entry) => dateAndTime(entry.time), className: "unbroken" },
  { title: "Outcome", cell: outcome },
  { title: "Action", cell: action, className: "whole deed" },
  { title: "Target", cell: target, className: "whole" },
  {
    title: "Who",
    cell: (entry) => [nameAndId(entry.key_name, entry.key_id), hint(entry.client)],
    className: "whole",
  },
];

form.append(...elementsOf(filters));
form.onchange = refreshNow;

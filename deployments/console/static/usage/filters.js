// The form that says which usage to show, and how to add it up.

import { list, withQuery } from "../lib/api.js";
import { choicesOf, readAllKeys } from "../keys/choices.js";
import { byId, el, setOptions } from "../lib/dom.js";
import { checkbox, choice, day, elementsOf, readAll, text, writeAll } from "../lib/fields.js";
import { refreshNow } from "../lib/polling.js";
import { button } from "../lib/widgets.js";

const DAY_MS = 86_400_000;
const form = byId("usage-filters");

const daysAgo = (days) => new Date(Date.now() - days * DAY_MS).toISOString().slice(0, 10);
const PERIODS = {
  Today: () => daysAgo(0),
  "7 days": () => daysAgo(6),
  "30 days": () => daysAgo(29),
  "This month": () => `${daysAgo(0).slice(0, 8)}01`,
};

const start = day("start", "From");
const end = day("end", "To");
const key = choice("key_id", "Key", [["", "All keys"]]);
const team = choice("team", "Team", [["", "All teams"]]);
const model = text("model", "Model", { placeholder: "All models" });
const user = text("user", "User", { placeholder: "All users" });
const filters = [start, end, key, team, model, user];
const groups = [
  checkbox("day", "Day", true),
  checkbox("key", "Key", true),
  checkbox("team", "Team"),
  checkbox("model", "Model", true),
  checkbox("user", "User"),
];
const onlyForAdmins = [key, team, ...groups.filter(({ name }) => ["key", "team"].includes(name))];

function choosePeriod(name) {
  // An open end lets the report go on past midnight.
  writeAll([start, end], { start: PERIODS[name]() });
  refreshNow();
}

writeAll(groups, {});
start.write(PERIODS["7 days"]());
const periodButtons = Object.keys(PERIODS).map((name) => button(name, () => choosePeriod(name)));
form.append(
  ...elementsOf(filters),
  el("fieldset", {}, el("legend", {}, "Period"), periodButtons),
  el("fieldset", {}, el("legend", {}, "A row for each"), elementsOf(groups)),
);
form.onchange = () => {
  // A reload must not bring back the key or the team of the link that led here.
  history.replaceState(null, "", withQuery("#usage", readAll([key, team])));
  refreshNow();
};

/** A link from a key or a team names it in `parameters`. */
export function prepareFilters(isAdmin, parameters) {
  for (const { element } of onlyForAdmins) element.hidden = !isAdmin;
  if (isAdmin && parameters.size) writeAll([key, team], Object.fromEntries(parameters));
}

export async function readChoices() {
  const [keys, teams] = await Promise.all([readAllKeys(), list("admin/teams")]);
  setOptions(key.control, choicesOf(keys, "All keys", key.read()));
  setOptions(team.control, choicesOf(teams, "All teams", team.read()));
}

/** What the form says now. `problem` tells why that cannot be asked for, if it cannot. */
export function selection() {
  const values = readAll(filters);
  const groupBy = groups
    .filter((each) => each.read() && !each.element.hidden)
    .map(({ name }) => name);
  let problem = null;
  if (!form.checkValidity()) problem = "Enter whole dates, from 2020 to 2099.";
  else if (values.end && values.start > values.end) problem = "Make “From” no later than “To”.";
  else if (!groupBy.length) problem = "Tick what there should be a row for.";
  return { filters: values, groupBy, problem };
}

// The teams of the Keys page.

import { call } from "../lib/api.js";
import { confirmThen, openEditForm, openForm } from "../lib/dialogs.js";
import { byId, el, redraw } from "../lib/dom.js";
import { text, withoutNulls } from "../lib/fields.js";
import { count } from "../lib/format.js";
import { actions, hint, nameAndId, rowButton, tableCard } from "../lib/widgets.js";
import { describeBudget, describeLimits, limitFields, withDefaultWeight } from "./limits.js";

const teamFields = () => [
  text("name", "Name", { wide: true, required: true }),
  ...limitFields("No limit"),
];

async function save(path, body, warn) {
  const team = await call("POST", path, body);
  team.warnings?.forEach(warn);
  return `${team.name} is saved.`;
}

function edit(team) {
  const submit = (values, changes, warn) =>
    save(`admin/teams/${team.id}`, withDefaultWeight(changes), warn);
  openEditForm({ title: `Edit ${team.name}`, fields: teamFields(), initial: team, submit });
}

function remove(team) {
  confirmThen("Delete", team.name, "Its past usage stays in the reports.", async () => {
    await call("DELETE", `admin/teams/${team.id}`);
    return `${team.name} is deleted.`;
  });
}

const buttons = (team) =>
  actions(
    el("a", { href: `#usage?team=${team.id}`, ariaLabel: `Usage of ${team.name}` }, "Usage"),
    rowButton("Edit", team.name, () => edit(team)),
    rowButton("Delete", team.name, () => remove(team)),
  );

export function drawTeams(teams, keys) {
  const members = Map.groupBy(
    keys.filter((key) => !key.revoked),
    (key) => key.team,
  );
  const named = (team) => [
    nameAndId(team.name, team.id),
    team.error && el("div.problem", {}, team.error),
  ];
  const columns = [
    { title: "Team", cell: named, className: "whole" },
    { title: "Keys", cell: (team) => count(members.get(team.id)?.length ?? 0) },
    { title: "Limits", cell: (team) => describeLimits(team, "None") },
    { title: "Budget", cell: describeBudget, className: "whole" },
    { title: "Actions", cell: buttons, className: "controls" },
  ];
  const shown = teams.length
    ? tableCard(columns, teams, ({ id }) => id)
    : hint("None yet. A team's limits and budget hold for all of its keys together.");
  redraw(byId("teams-list"), shown);
}

byId("teams-add").onclick = () => {
  const submit = (values, changes, warn) => save("admin/teams", withoutNulls(values), warn);
  openForm({ title: "Create a team", fields: teamFields(), submit });
};

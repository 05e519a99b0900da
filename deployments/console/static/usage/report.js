// A usage report as totals and as a table.

import { el } from "../lib/dom.js";
import { count, money } from "../lib/format.js";
import { hint, nameAndId, userText } from "../lib/widgets.js";

export const MEASURES = [
  { name: "requests", title: "Requests", format: count },
  { name: "prompt_tokens", title: "Prompt tokens", format: count },
  { name: "cached_tokens", title: "Cached tokens", format: count },
  { name: "completion_tokens", title: "Output tokens", format: count },
  { name: "cost", title: "Cost", format: money },
];

const named = (name, id) => (id ? nameAndId(name ?? "Removed", id) : hint("None"));

const GROUP_COLUMNS = {
  day: { title: "Day", cell: (row) => row.day, className: "whole unbroken" },
  key: { title: "Key", cell: (row) => named(row.key_name, row.key_id), className: "whole" },
  team: { title: "Team", cell: (row) => named(row.team_name, row.team), className: "whole" },
  model: { title: "Model", cell: (row) => userText(row.model), className: "whole" },
  user: { title: "User", cell: (row) => (row.user ? userText(row.user) : hint("None")) },
};

export function columnsFor(groupBy) {
  const amounts = MEASURES.map(({ name, title, format }) => ({
    title,
    cell: (row) => format(row[name]),
    className: "amount",
  }));
  return [...groupBy.map((name) => GROUP_COLUMNS[name]), ...amounts];
}

/** The latest day first, and within a day the largest. */
export function sorted(rows) {
  const byDay = (a, b) => Number(a.day < b.day) - Number(a.day > b.day);
  return rows.toSorted((a, b) => byDay(a, b) || b.cost - a.cost || b.total_tokens - a.total_tokens);
}

export function totalsOf(rows) {
  return MEASURES.map(({ name, title, format }) => {
    const total = rows.reduce((sum, row) => sum + row[name], 0);
    return el("div", {}, el("dt", {}, title), el("dd", {}, format(total)));
  });
}

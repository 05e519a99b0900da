// Keys and teams as the options of a filter.

import { list } from "../lib/api.js";

/** Revoked keys are included, as their usage and their deeds stay on record. */
export const readAllKeys = () => list("admin/keys?include_revoked=true");

/** Names need not be unique, so each has its id. `chosen` is offered even if it is gone. */
export function choicesOf(records, whenNone, chosen) {
  const choices = records.map(({ id, name }) => [id, `${name} (${id})`]);
  if (chosen && !records.some(({ id }) => id === chosen)) choices.push([chosen, chosen]);
  return [["", whenNone], ...choices.sort((a, b) => a[1].localeCompare(b[1]))];
}

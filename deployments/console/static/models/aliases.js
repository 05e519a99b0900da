// The aliases of the Models page, each with its split of the traffic.

import { call, inPath } from "../lib/api.js";
import { confirmThen, openEditForm, openForm } from "../lib/dialogs.js";
import { byId, el, redraw } from "../lib/dom.js";
import { mistake } from "../lib/errors.js";
import { lines, text } from "../lib/fields.js";
import { actions, hint, LongList, progress, rowButton, userText } from "../lib/widgets.js";
import { listing, readListing } from "./listing.js";
import { percentages, targetsField } from "./targets_field.js";

const aliases = new LongList(drawAliases);

function split({ targets, error }) {
  const shares = percentages(targets);
  const bars = targets.map(({ model }, at) =>
    progress([el("span", {}, userText(model), ` ${shares[at]}%`)], shares[at], 100),
  );
  return [bars, error && el("div.problem", {}, `${error} Edit the alias.`)];
}

function fallbacksOf({ fallbacks }) {
  return fallbacks.length ? fallbacks.map((name) => el("div", {}, userText(name))) : "None";
}

function buttons(alias) {
  const { name, added } = alias;
  const verb = added ? "Remove" : "Reset";
  const text = added
    ? "Requests for this name will be refused."
    : "It will go back to its entry in the config file.";
  const remove = async () => {
    await call("DELETE", `admin/aliases/${inPath(name)}`);
  };
  return actions(
    rowButton("Edit", name, () => edit(alias)),
    rowButton(verb, name, () => confirmThen(verb, name, text, remove)),
  );
}

const COLUMNS = [
  { title: "Alias", cell: ({ name }) => userText(name), className: "whole" },
  { title: "Traffic", cell: split, className: "whole split" },
  { title: "Fallbacks", cell: fallbacksOf, className: "whole" },
  { title: "Actions", cell: buttons, className: "controls" },
];

export function drawAliases() {
  const shown = listing.aliases.length
    ? aliases.table(COLUMNS, listing.aliases, ({ name }) => name)
    : hint("None yet. An alias is a name that clients keep while you shift its traffic.");
  redraw(byId("aliases-list"), shown);
}

function aliasFields() {
  const names = [...listing.models, ...listing.adapters].map(({ name }) => name);
  const placeholder = "Models that take over, in order, from a target that is down or full";
  return [targetsField(names), lines("fallbacks", "Fallbacks", { placeholder })];
}

async function set(alias) {
  await call("POST", "admin/aliases", alias);
  return `Requests for ${alias.name} follow its targets now.`;
}

function edit(alias) {
  // The API replaces the whole alias, and another admin may have changed the rest meanwhile.
  async function submit(values, changes) {
    await readListing();
    const { targets, fallbacks } =
      listing.aliases.find(({ name }) => name === alias.name) ?? values;
    return set({ name: alias.name, targets, fallbacks, ...changes });
  }
  openEditForm({ title: `Edit ${alias.name}`, fields: aliasFields(), initial: alias, submit });
}

byId("aliases-add").onclick = () =>
  openForm({
    title: "Add an alias",
    fields: [text("name", "Name", { wide: true, required: true }), ...aliasFields()],
    verb: "Add",
    submit(alias) {
      // The API would replace that alias without a word.
      if (listing.aliases.some(({ name }) => name === alias.name)) {
        throw mistake(`There is already an alias ${alias.name}.`, "name", "model_exists");
      }
      return set(alias);
    },
  });

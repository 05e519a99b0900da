// The LoRA adapters of the Models page.

import { call, inPath } from "../lib/api.js";
import { confirmThen, openForm } from "../lib/dialogs.js";
import { byId, el, redraw } from "../lib/dom.js";
import { choice, text, withoutNulls } from "../lib/fields.js";
import { plural } from "../lib/format.js";
import { badge, hint, LongList, rowButton, userText } from "../lib/widgets.js";
import { aliasWarning, listing } from "./listing.js";

const TONES = { ready: "good", pending: "plain", failed: "bad" };
const adapters = new LongList(drawAdapters);

function stateOf({ state, error, replicas }) {
  const details = {
    ready: hint(`In memory on ${plural(replicas.length, "replica")}`),
    pending: hint("Loads with its model"),
    failed: el("div.problem", {}, `${error}\nCorrect its files or source, and add it again.`),
  };
  return [badge(state, TONES[state]), details[state]];
}

function removeButton({ name, added }) {
  if (!added) return hint("From the config file");
  const remove = async () => {
    await call("DELETE", `admin/adapters/${inPath(name)}`);
    return `${name} is removed.`;
  };
  const text = `New requests for it will be refused. Its files stay. ${aliasWarning(name)}`;
  return rowButton("Remove", name, () => confirmThen("Remove", name, text, remove));
}

const COLUMNS = [
  { title: "Adapter", cell: ({ name }) => userText(name), className: "whole" },
  { title: "Model", cell: ({ model }) => userText(model) },
  {
    title: "Source",
    cell: ({ source, revision }) => [userText(source), hint(revision)],
    className: "whole",
  },
  { title: "State", cell: stateOf, className: "whole" },
  { title: "Actions", cell: removeButton, className: "controls" },
];

export function drawAdapters() {
  const shown = listing.adapters.length
    ? adapters.table(COLUMNS, listing.adapters, ({ name }) => name)
    : hint("None yet. A LoRA adapter is served on its model's replicas, under a name of its own.");
  redraw(byId("adapters-list"), shown);
}

byId("adapters-add").onclick = () => {
  const bases = listing.models.filter(({ task }) => !task || task === "generate");
  const placeholder = "A repository or a folder, as PEFT saves it";
  openForm({
    title: "Add an adapter",
    fields: [
      text("name", "Name", { required: true }),
      choice(
        "model",
        "Model",
        bases.map(({ name }) => [name, name]),
        { required: true },
      ),
      text("source", "Source", { wide: true, required: true, placeholder }),
      text("revision", "Revision", { placeholder: "The main branch" }),
    ],
    verb: "Add",
    describeWait: () => "Loading the adapter",
    async submit(values) {
      const { name } = await call("POST", "admin/adapters", withoutNulls(values));
      return `${name} is added.`;
    },
  });
};

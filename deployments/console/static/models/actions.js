// All that an admin can do to a model.

import { call, inPath, withQuery } from "../lib/api.js";
import { confirmThen, openEditForm, openForm } from "../lib/dialogs.js";
import { mistake } from "../lib/errors.js";
import { withoutNulls } from "../lib/fields.js";
import { plural } from "../lib/format.js";
import { act } from "../lib/outcomes.js";
import { refreshNow } from "../lib/polling.js";
import { entryFields, loadFields, nameField, replicaFields } from "./entry_fields.js";
import { aliasWarning, describeWaitFor, listing } from "./listing.js";

const pathOf = (name) => `admin/models/${inPath(name)}`;

/** The actions that this page is waiting for, each as its verb and its model's name. */
const pending = new Set();
export const isPending = (verb, name) => pending.has(`${verb} ${name}`);

function start(verb, name, work) {
  if (isPending(verb, name)) return;
  pending.add(`${verb} ${name}`);
  refreshNow();
  act(() => work().finally(() => pending.delete(`${verb} ${name}`)));
}

export function add() {
  // A model that fails to load stays in the list. This is the name of one that this form has added.
  let failedName = null;
  const isListed = (name) => listing.models.some((model) => model.name === name);

  async function submit(entry) {
    // Adding a failed model again replaces it, but a corrected name would leave it behind.
    if (failedName !== entry.name && isListed(failedName)) await call("DELETE", pathOf(failedName));
    const isOurs = failedName === entry.name || !isListed(entry.name);
    failedName = null;
    try {
      const { status, model } = await call("POST", "admin/models", withoutNulls(entry));
      return status === "loaded" ? `${model} is serving.` : `${model} is added.`;
    } catch (error) {
      if (isOurs && error.status < 500 && error.code !== "model_exists") failedName = entry.name;
      throw error;
    }
  }

  openForm({
    title: "Add a model",
    fields: [nameField(), ...entryFields()],
    verb: "Add",
    describeWait: ({ name }) => describeWaitFor(name),
    advice: {
      model_load_failed:
        "It stays in the list as failed, until you correct it and add it again, or remove it.",
    },
    submit,
  });
}

export function edit({ name, entry }) {
  openEditForm({
    title: `Edit ${name}`,
    text: "New replicas take over from the old ones. If they cannot load, the old ones serve on.",
    fields: entryFields(),
    initial: entry,
    describeWait: () => describeWaitFor(name),
    async submit(values, changes) {
      await call("PATCH", pathOf(name), changes);
      return `${name} is changed.`;
    },
  });
}

/** The counts go into the entry, so they outlast an unload. */
export function scale(model) {
  const { name, min_replicas, max_replicas } = model;
  openForm({
    title: `Replicas of ${name}`,
    text: "The number of replicas follows the load, between these two.",
    fields: replicaFields({ required: true }),
    initial: { min_replicas, max_replicas, ...model.load_settings },
    describeWait: () => describeWaitFor(name),
    async submit(counts) {
      await call("PATCH", pathOf(name), counts);
      return `The replica counts of ${name} are changed.`;
    },
  });
}

/** A load without a body would forget the settings of the last one. */
export function load({ name, load_settings: settings }, verb = "Load") {
  start(verb, name, async () => {
    try {
      await call("POST", `${pathOf(name)}/load`, settings);
    } catch (error) {
      // The model's card shows a failed load, and one that was overtaken needs no word.
      if (!["model_load_failed", "superseded"].includes(error.code)) throw error;
    }
  });
}

export function loadWithSettings({ name, load_settings: settings }) {
  openForm({
    title: `Load ${name} with settings`,
    text: "These take the place of the entry's own. Empty the fields to go back to those.",
    fields: loadFields(),
    initial: settings,
    verb: "Load",
    describeWait: () => describeWaitFor(name),
    async submit(values) {
      await call("POST", `${pathOf(name)}/load`, withoutNulls(values));
      return `${name} is serving.`;
    },
  });
}

export function unload({ name, in_flight: running }) {
  const begin = () =>
    start("Unload", name, async () => {
      const { drained } = await call("POST", `${pathOf(name)}/unload`);
      return drained ? null : `${name} is unloaded. Requests that ran too long were cut off.`;
    });
  const warnings = [
    running && `It is answering ${plural(running, "request")}, which get some time to finish.`,
    aliasWarning(name),
  ].filter(Boolean);
  if (warnings.length) confirmThen("Unload", name, warnings.join(" "), begin);
  else begin();
}

export function remove({ name }) {
  const text = "It will be unloaded and forgotten, with its adapters. Its files stay.";
  confirmThen("Remove", name, `${text} ${aliasWarning(name)}`, async () => {
    await call("DELETE", pathOf(name));
    return `${name} is removed.`;
  });
}

export function download({ name }) {
  start("Download", name, async () => {
    await call("POST", "api/v1/pull", { model_name: name });
    return `The files of ${name} are downloaded.`;
  });
}

export function emptyCache({ name }) {
  start("Empty cache", name, async () => {
    try {
      await call("POST", withQuery("flush_cache", { model: name }));
    } catch (error) {
      if (error.status !== 400) throw error;
      throw mistake(`${name} is answering requests.`, null, "cache_in_use");
    }
    return `The prefix cache of ${name} is empty.`;
  });
}

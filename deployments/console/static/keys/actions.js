// All that an admin can do to a key.

import { call, savedKey } from "../lib/api.js";
import { confirmThen, openEditForm, openForm, showDialog } from "../lib/dialogs.js";
import { el } from "../lib/dom.js";
import {
  checkbox,
  choice,
  folded,
  jsonObject,
  localTime,
  number,
  text,
  withoutNulls,
} from "../lib/fields.js";
import { caller, continueWith } from "../lib/session.js";
import { codeBlock } from "../lib/widgets.js";
import { limitFields, withDefaultWeight } from "./limits.js";
import { isUsable } from "./states.js";

const nameField = () => text("name", "Name", { wide: true, required: true });

function sharedFields(teams) {
  return [
    choice("team", "Team", [["", "None"], ...teams.map(({ id, name }) => [id, name])]),
    localTime("expires_at", "Expires"),
    ...limitFields("Server's default"),
    jsonObject("metadata", "Metadata", { help: "a JSON object" }),
    checkbox("disabled", "Disabled: refuse this key for now"),
  ];
}

function showSecret(secret, name) {
  const text = el("p", {}, "It is shown only this once.");
  showDialog("Copy the new key", [text, codeBlock(secret, name)], "secret");
}

export function create(keys, teams) {
  const imported = text("key", "Secret to import", { wide: true, type: "password" });
  openForm({
    title: "Create a key",
    fields: [
      nameField(),
      checkbox("admin", "Admin: may manage models and keys"),
      ...sharedFields(teams),
      folded("Import a secret that clients already have", [imported]),
    ],
    initial: { admin: !keys.some((key) => key.admin) },
    async submit(values, changes, warn) {
      const created = await call("POST", "admin/keys", withoutNulls(values));
      // After a server's first key, this tab would be locked out without it.
      if (created.admin && !savedKey()) continueWith(created.key ?? values.key, created);
      created.warnings?.forEach(warn);
      if (!created.key) return `${created.name} is imported.`;
      return () => showSecret(created.key, created.name);
    },
  });
}

/** Says which key this is, as names need not be unique, and what losing it would lock out. */
function introduce(key, keys) {
  const sentences = [`Its id is ${key.id}.`];
  const admins = keys.filter((each) => each.admin && isUsable(each));
  if (admins.length === 1 && admins[0].id === key.id) {
    sentences.push(
      "It is the last admin key that works. Without it, only RAYLOOM_ADMIN_KEYS and a restart " +
        "will let you back in.",
    );
  } else if (key.id === caller().id) {
    sentences.push("You are signed in with it, and without it will be signed out.");
  }
  return sentences.join(" ");
}

export function edit(key, keys, teams) {
  openEditForm({
    title: `Edit ${key.name}`,
    text: introduce(key, keys),
    fields: [nameField(), ...sharedFields(teams)],
    initial: key,
    // Only what was changed is sent, as another admin may have changed the rest meanwhile.
    async submit(values, changes, warn) {
      const changed = await call("POST", `admin/keys/${key.id}`, withDefaultWeight(changes));
      changed.warnings?.forEach(warn);
      return `${changed.name} is changed.`;
    },
  });
}

export function rotate(key) {
  const signedIn = caller();
  openForm({
    title: `Rotate ${key.name}`,
    text: `${key.id} gets a new secret, and keeps its limits, usage and stored objects.`,
    fields: [
      number("grace_s", "Hours that the old secret goes on working", { wide: true, max: 366 * 24 }),
    ],
    initial: { grace_s: 0 },
    verb: "Rotate",
    async submit({ grace_s: hours }) {
      const rotated = await call("POST", `admin/keys/${key.id}/rotate`, { grace_s: 3600 * hours });
      if (key.id === signedIn.id) continueWith(rotated.key, signedIn);
      return () => showSecret(rotated.key, key.name);
    },
  });
}

export function revoke(key, keys) {
  const sentences = [
    introduce(key, keys),
    "Its clients will be refused, and its stored files and responses deleted.",
    "This cannot be undone.",
  ];
  confirmThen("Revoke", key.name, sentences.join(" "), async () => {
    await call("DELETE", `admin/keys/${key.id}`);
    return `${key.name} is revoked.`;
  });
}

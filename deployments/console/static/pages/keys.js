// The Keys page, with usage.

import { call, list, savedKey, saveKey } from "../api.js";
import { ask, confirmThen } from "../dialogs.js";
import { byId, codeBlock, count, el, emptyState, redraw, table } from "../dom.js";

export const REFRESH_MS = 10_000;

const DAY_MS = 86_400_000;
const TOTALS = ["requests", "prompt_tokens", "cached_tokens", "completion_tokens"];
const dialog = byId("key-dialog");
let keys = [];

export async function refresh() {
  const start = new Date(Date.now() - (byId("usage-days").value - 1) * DAY_MS).toISOString().slice(0, 10);
  keys = await list("admin/keys");
  redraw(byId("keys-list"), keys, keyTable);
  redraw(byId("usage-list"), await list(`admin/usage?start=${start}`), usageTable);
  byId("usage").hidden = false;
}

const refreshNow = () => refresh().catch(() => {}); // the next poll reports it

function limitsOf(key) {
  const limits = [
    key.requests_per_minute && `${count(key.requests_per_minute)} requests a minute`,
    key.tokens_per_day && `${count(key.tokens_per_day)} tokens a day`,
    key.max_concurrent && `${count(key.max_concurrent)} at once`,
    key.models && `Models: ${key.models.join(", ") || "none"}`,
    key.weight !== 1 && `Weight ${key.weight}`,
  ].filter(Boolean);
  return limits.length ? limits.map((text) => el("div", {}, text)) : "Default";
}

function buttons(key) {
  if (key.source !== "created") return el("span.hint", {}, key.source === "file" ? "From a file" : "From the environment");
  const button = (verb, onclick) => el("button", { onclick, ariaLabel: `${verb} ${key.name}`, "data-focus": verb + key.id }, verb);
  return el("span.actions", {}, button("Edit", () => edit(key)), button("Revoke", () => revoke(key)));
}

function keyTable() {
  if (!keys.length) {
    return emptyState("No keys yet", "The first must be an admin key. From then on every request needs a key, unless auth is disabled.");
  }
  const named = (key) => [el("div", {}, key.name), el("div.hint", {}, key.id)];
  const rows = keys.map((key) => [named(key), key.admin ? "Admin" : "User", limitsOf(key), buttons(key)]);
  return el("div.card", {}, table(["Key", "Role", "Limits", "Actions"], rows));
}

function usageTable(days) {
  if (!days.length) return emptyState("No usage in this period", "Requests show here a few seconds after they end.");
  const groups = [...Map.groupBy(days, (day) => JSON.stringify([day.key_id, day.model])).values()];
  const total = (group, field) => group.reduce((sum, day) => sum + day[field], 0);
  const rows = groups
    .sort((a, b) => total(b, "total_tokens") - total(a, "total_tokens"))
    .map((group) => [group[0].key_name ?? group[0].key_id, group[0].model, ...TOTALS.map((field) => count(total(group, field)))]);
  return el("div.card", {}, table(["Key", "Model", "Requests", "Prompt tokens", "Cached", "Output tokens"], rows));
}

const modelsIn = (text) => text && text.split("\n").filter((line) => line.trim());

function edit(key) {
  byId("key-title").textContent = "Edit the key";
  dialog.querySelector("[name=admin]").disabled = true;
  const shown = key.models?.join("\n") || null;
  ask(dialog, { ...key, models: shown }, async ({ admin, models, weight, ...rest }) => {
    // An empty list, which allows no model, looks like no list here, so it is sent only if it was changed.
    const changes = { ...rest, weight: weight ?? 1, ...(models !== shown && { models: modelsIn(models) }) };
    await call("POST", `admin/keys/${key.id}`, changes);
    await refreshNow();
  });
}

function revoke(key) {
  const last = key.admin && keys.filter((each) => each.admin).length === 1;
  const warning = last ? " It is the last admin key: only RAYLOOM_ADMIN_KEYS and a restart will let you back in." : "";
  confirmThen("Revoke", `Clients that use ${key.name} will be refused from now on.${warning}`, async () => {
    await call("DELETE", `admin/keys/${key.id}`);
    await refreshNow();
  });
}

byId("keys-add").onclick = () => {
  byId("key-title").textContent = "Create a key";
  dialog.querySelector("[name=admin]").disabled = false;
  ask(dialog, { admin: !keys.some((key) => key.admin) }, async (values) => {
    const created = await call("POST", "admin/keys", { ...values, models: modelsIn(values.models) });
    if (created.admin && !savedKey()) saveKey(created.key); // or this tab would lock itself out
    dialog.close();
    byId("secret").replaceChildren(codeBlock(created.key, created.name));
    byId("secret-dialog").showModal();
    await refreshNow();
  });
};
byId("secret-dialog").onclose = () => byId("secret").replaceChildren();
byId("usage-days").onchange = refreshNow;

// The Models page.

import { call, list } from "../api.js";
import { ask, confirmThen } from "../dialogs.js";
import { byId, count, el, emptyState, redraw, size, table } from "../dom.js";

export const REFRESH_MS = 1500;

const TASKS = { generate: "Generates text", embed: "Embeds text", rerank: "Reranks", transcribe: "Transcribes speech" };
const ACCEPTED_MS = 1500;
let models = [];
/** What this page has asked of each model and is waiting for, by name. */
const pending = new Map();

export async function refresh() {
  models = await list("admin/models");
  draw();
}

function draw() {
  const container = byId("models-list");
  const build = () => (models.length ? models.map(card) : emptyState("No models", "Add one to start serving."));
  redraw(container, [models, [...pending]], build);
}

const pathOf = (name) => `admin/models/${encodeURIComponent(name)}`;

function report(problem) {
  // A failed load shows on the model's card, and one that was overtaken needs no word.
  if (!["model_load_failed", "superseded"].includes(problem.code)) byId("models-error").textContent = problem.message;
}

async function act(name, verb, method, path) {
  if (pending.get(name) === verb) return;
  byId("models-error").textContent = "";
  pending.set(name, verb);
  draw();
  await call(method, path).catch(report);
  await refresh().catch(() => {}); // the next poll reports it
  if (pending.get(name) === verb) pending.delete(name);
  draw();
}

function buttons({ name, state, added }) {
  const button = (verb, role, onclick) => {
    const properties = { onclick, ariaLabel: `${verb} ${name}`, ariaBusy: pending.get(name) === verb };
    return el("button", { ...properties, "data-focus": `${role} ${name}` }, verb);
  };
  const post = (verb, route, role) => button(verb, role, () => act(name, verb, "POST", `${pathOf(name)}/${route}`));
  const remove = () =>
    confirmThen("Remove", `${name} will be unloaded and forgotten. Its files stay.`, () => {
      act(name, "Remove", "DELETE", pathOf(name));
    });
  return [
    state === "failed" && post("Retry", "load", "retry"),
    ["serving", "loading", "failed"].includes(state) ? post("Unload", "unload", "toggle") : post("Load", "load", "toggle"),
    added && button("Remove", "remove", remove),
  ];
}

function progress({ state, download }) {
  if (download && download.bytes_done < download.bytes_total) {
    const { bytes_done: value, bytes_total: max } = download;
    return el("label.progress", {}, `Downloading: ${size(value)} of ${size(max)}`, el("progress", { max, value }));
  }
  const text = { loading: "Starting a replica", draining: "Letting requests finish" }[state];
  return text && el("label.progress", {}, text, el("progress"));
}

function replicaTable(replicas) {
  const rows = replicas.map((replica) => [
    replica.id,
    replica.node.slice(0, 8),
    replica.devices.join(" + "),
    replica.kernels ?? replica.runner,
    count(replica.in_flight),
    replica.kv_blocks ? `${Math.round((100 * replica.kv_blocks_used) / replica.kv_blocks)}%` : "–",
  ]);
  return table(["Replica", "Node", "Device", "Kernels", "Requests", "KV cache"], rows);
}

function card(model) {
  const { name, state, replicas, min_replicas: fewest, max_replicas: most } = model;
  const facts = [
    TASKS[model.task],
    model.takes_images && "Takes images",
    model.runner && `Runner: ${model.runner}`,
    `Replicas: ${replicas.length} (${fewest === most ? "fixed at " : `${fewest} to `}${most})`,
    model.gpus && `GPUs: ${Number(model.gpus.toFixed(3))}`,
    model.memory_bytes && `Memory: up to ${size(model.memory_bytes)}`,
  ];
  const fallbacks = [...new Set(replicas.flatMap((replica) => replica.fallbacks))];
  return el(
    "article.card.model",
    { ariaLabel: name },
    el("header", {}, el("h2", {}, name), el(`span.badge.${state}`, {}, state), el("span.actions", {}, buttons(model))),
    el("p.hint", {}, facts.filter(Boolean).join(" · ")),
    progress(model),
    model.error && el("p.notice", {}, model.error),
    fallbacks.map((text) => el("p.hint", {}, `Fallback: ${text}`)),
    replicas.length > 0 && replicaTable(replicas),
  );
}

byId("models-add").onclick = () =>
  ask(byId("model-dialog"), {}, async (entry) => {
    byId("models-error").textContent = "";
    // The call returns only once the model has loaded. A bad entry is refused at once, and so shows in the dialog.
    const adding = call("POST", "admin/models", entry);
    await Promise.race([adding, new Promise((resolve) => setTimeout(resolve, ACCEPTED_MS))]);
    adding.catch(report);
  });

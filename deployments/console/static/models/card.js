// One model: its state, what it is busy with, its replicas, and its buttons.

import { el } from "../lib/dom.js";
import { count, money, shortHash, size } from "../lib/format.js";
import { actions, badge, progress, rowButton, table, userText } from "../lib/widgets.js";
import * as perform from "./actions.js";
import { activityOf } from "./listing.js";

const TASKS = {
  generate: "Generates text",
  embed: "Embeds text",
  rerank: "Reranks",
  transcribe: "Transcribes speech",
};
const TONES = { serving: "good", loading: "busy", draining: "busy", failed: "bad" };
const SLOWER_RUNNERS = {
  packed: "It is on the packed runner, which is slower than the fused one. The reason:",
  plain: "It is on the plain runner, the slowest, which takes one request at a time. The reason:",
};
const LOAD_SETTINGS = {
  min_replicas: (number) => `fewest replicas ${count(number)}`,
  max_replicas: (number) => `most replicas ${count(number)}`,
  max_prompt_tokens: (number) => `longest prompt ${count(number)}`,
  max_generation_tokens: (number) => `longest reply ${count(number)}`,
  opens_thinking: () => "replies begin inside <think>",
};

function cacheUse({ kv_blocks: blocks, kv_blocks_used: used }) {
  return blocks ? `${Math.round((100 * used) / blocks)}%` : "–";
}

const REPLICA_COLUMNS = [
  { title: "Replica", cell: (replica) => replica.id },
  { title: "Version", cell: (replica) => shortHash(replica.version) },
  { title: "Node", cell: (replica) => shortHash(replica.node) },
  { title: "Device", cell: (replica) => replica.devices.join(" + ") },
  { title: "Kernels", cell: (replica) => replica.kernels ?? replica.runner },
  { title: "Requests", cell: (replica) => count(replica.in_flight) },
  { title: "KV cache", cell: cacheUse },
];

function facts(model) {
  const { replicas, price, min_replicas: fewest, max_replicas: most } = model;
  const bounds = fewest === most ? `fixed at ${most}` : `${fewest} to ${most}`;
  const known = [
    TASKS[model.task],
    model.takes_images && "Takes images",
    model.runner && `Runner: ${model.runner}`,
    `Replicas: ${replicas.length} (${bounds})`,
    model.gpus && `GPUs: ${Number(model.gpus.toFixed(3))}`,
    model.memory_bytes && `Memory: up to ${size(model.memory_bytes)}`,
    price && `Price: ${money(price.input)} in, ${money(price.output)} out`,
  ];
  return known.filter(Boolean).join(" · ");
}

function loadSettings({ load_settings: settings, entry }) {
  const given = Object.keys(LOAD_SETTINGS).filter((name) => name in settings);
  if (!given.length) return null;
  const described = given.map((name) => LOAD_SETTINGS[name](settings[name])).join(", ");
  const whenWoken = entry?.load === "on_demand" && " A request that wakes it does not.";
  return el("p.hint", {}, `Load repeats these settings: ${described}.`, whenWoken);
}

function failure({ error, state, entry, rollout }) {
  if (!error) return null;
  let advice = "Correct the cause or edit the entry, then retry.";
  if (!entry) advice = "Manage it with the release that stored it, or remove it.";
  else if (rollout?.state === "failed") advice = "The earlier version serves on. Edit the entry.";
  else if (state === "sleeping") advice = `Its next request tries again. ${advice}`;
  return el("p.notice", {}, `${error}\n${advice}`);
}

function slowness({ runner, replicas }) {
  const reasons = [...new Set(replicas.flatMap((replica) => replica.fallbacks))];
  // The server lists only the ways that it has tried.
  if (SLOWER_RUNNERS[runner] && !reasons.some((reason) => reason.startsWith("fused runner"))) {
    reasons.unshift("fused runner: it does not know this family of models");
  }
  if (!reasons.length) return null;
  const opening = SLOWER_RUNNERS[runner] ?? "A faster way to run it was passed over:";
  const items = reasons.map((reason) => el("li", {}, reason));
  return el("div.remark", {}, opening, el("ul", {}, items));
}

function modelButton(model, verb, action, role = verb, className = undefined) {
  return rowButton(verb, model.name, () => action(model, verb), {
    className,
    ariaBusy: String(perform.isPending(verb, model.name)),
    "data-key": `${role}: ${model.name}`,
  });
}

function mainButtons(model) {
  if (!model.entry) return [];
  const { state, error } = model;
  const isOn = ["serving", "loading", "failed"].includes(state);
  const hasFailed = state === "failed" || (state === "sleeping" && error);
  const [verb, toggle] = isOn ? ["Unload", perform.unload] : ["Load", perform.load];
  return [
    hasFailed && modelButton(model, "Retry", perform.load),
    (isOn || !hasFailed) && modelButton(model, verb, toggle, "toggle"),
  ];
}

function otherButtons(model) {
  const quiet = (verb, action) => modelButton(model, verb, action, verb, "quiet");
  const remove = model.added && quiet("Remove", perform.remove);
  if (!model.entry) return remove;
  return [
    quiet("Edit", perform.edit),
    quiet("Replicas", perform.scale),
    quiet("Load with settings", perform.loadWithSettings),
    !model.loaded && quiet("Download", perform.download),
    model.loaded && model.task === "generate" && quiet("Empty cache", perform.emptyCache),
    remove,
  ];
}

export function modelCard(model) {
  const { name, state, source, replicas, rollout } = model;
  const activity = activityOf(model);
  const title = el("h2", {}, userText(name));
  return el(
    "article.card.model",
    { ariaLabel: name, "data-key": `model: ${name}` },
    el("header", {}, title, badge(state, TONES[state] ?? "plain"), actions(mainButtons(model))),
    el(
      "div.details",
      {},
      source && source !== name && el("p.hint", {}, "From ", userText(source)),
      el("p.hint", {}, facts(model)),
      loadSettings(model),
      rollout?.state === "waiting" &&
        el("p.hint", {}, "Its changed entry loads when it next wakes."),
      activity && progress(activity.text, activity.value, activity.max),
      failure(model),
      slowness(model),
      replicas.length > 0 && table(REPLICA_COLUMNS, replicas),
    ),
    el("footer", {}, otherButtons(model)),
  );
}

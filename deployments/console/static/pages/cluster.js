// The Cluster page: charts of /metrics. Once opened it keeps sampling, so that it has history after a chat.

import { call } from "../api.js";
import { byId, el, redraw } from "../dom.js";
import { Chart } from "./chart.js";

export const REFRESH_MS = 2000;

const WINDOW_S = 300;
// Replicas report once a second, so a rate over one interval would jitter.
const RATE_INTERVALS = 3;
const picker = byId("cluster-model");
const history = [];
let timer = null;

// Each line gets `now(name)`, `gain(name)` and the `seconds` over which the gain was made.
const charts = [
  new Chart("Throughput", "tokens/s", { Output: ({ gain, seconds }) => gain("generated_tokens_total") / seconds }),
  new Chart("First token", "ms", {
    Mean: ({ gain }) => (1000 * (gain("queue_seconds_sum") + gain("prefill_seconds_sum"))) / gain("prefill_seconds_count"),
  }),
  new Chart("Queue", "sequences", { Waiting: ({ now }) => now("waiting_sequences"), Running: ({ now }) => now("running_sequences") }),
  new Chart("KV cache", "% used", { Used: ({ now }) => (100 * now("kv_blocks_used")) / now("kv_blocks") }),
  new Chart("Replicas", "serving", { Model: ({ now }) => now("replicas"), Ingress: ({ now }) => now("ingress_replicas") }, true),
];
byId("cluster-charts").append(...charts.map((chart) => chart.element));

export async function refresh() {
  timer ??= setInterval(() => byId("page-cluster").hidden && !document.hidden && sample().catch(() => {}), REFRESH_MS);
  await sample();
  draw();
}

export function pause() {
  clearInterval(timer);
  timer = null;
}

async function sample() {
  const { metrics } = await call("GET", "metrics?format=json");
  const samples = metrics.flatMap((family) => family.samples).filter(({ name }) => !name.endsWith("_bucket"));
  const at = Date.now() / 1000;
  history.push({ at, byName: Map.groupBy(samples, ({ name }) => name.replace("rayloom_", "")) });
  while (history[0].at < at - WINDOW_S) history.shift();
}

function sum(snapshot, name) {
  const counts = ({ labels }) => !picker.value || (labels.model ?? picker.value) === picker.value;
  return (snapshot.byName.get(name) ?? []).filter(counts).reduce((total, { value }) => total + value, 0);
}

function draw() {
  if (!history.length) return;
  const names = (history.at(-1).byName.get("replicas") ?? []).map(({ labels }) => labels.model);
  const chosen = picker.value;
  const option = (name) => el("option", { value: name, selected: name === chosen }, name || "All models");
  redraw(picker, names, () => ["", ...names].map(option));
  const moments = history.map((snapshot, index) => {
    const earlier = history[Math.max(0, index - RATE_INTERVALS)];
    const gain = (name) => Math.max(0, sum(snapshot, name) - sum(earlier, name));
    return { at: snapshot.at, now: (name) => sum(snapshot, name), gain, seconds: snapshot.at - earlier.at };
  });
  for (const chart of charts) chart.show(moments);
}

picker.onchange = draw;

// The Cluster page. Once opened it keeps sampling, so that it has a history after a chat.

import { byId, redraw, setOptions } from "../lib/dom.js";
import { caller } from "../lib/session.js";
import { refreshBatches } from "./batches.js";
import { Chart } from "./chart.js";
import { describeHealth } from "./health.js";
import { moments, outagesIn, sample } from "./history.js";

export const REFRESH_MS = 2000;

const picker = byId("cluster-model");
let backgroundTimer = null;

const gauge = (name) => (moment) => moment.now(name);
const rate = (name, accepts) => (moment) => moment.gain(name, accepts) / moment.seconds;

function meanFirstTokenMs(moment) {
  const seconds = moment.gain("time_to_first_token_seconds_sum");
  return (1000 * seconds) / moment.gain("time_to_first_token_seconds_count");
}

const charts = [
  new Chart("Throughput", "tokens/s", { Output: rate("generated_tokens_total") }),
  new Chart("First token", "ms, with all waiting", { Mean: meanFirstTokenMs }),
  new Chart("Queue", "requests", {
    Running: gauge("running_sequences"),
    Queued: gauge("waiting_sequences"),
    "Waiting for a load": gauge("requests_waiting_for_load"),
  }),
  new Chart("Errors", "a second, of all models", {
    "Over a limit": rate("requests_total", ({ status }) => status === "429"),
    Failed: rate("requests_total", ({ status }) => status.startsWith("5")),
  }),
  new Chart("KV cache", "% used", {
    Used: (moment) => (100 * moment.now("kv_blocks_used")) / moment.now("kv_blocks"),
  }),
  new Chart(
    "Replicas",
    "serving",
    { Model: gauge("replicas"), Ingress: gauge("ingress_replicas") },
    { isStepped: true },
  ),
];

export function enter() {
  backgroundTimer ??= setInterval(sampleInBackground, REFRESH_MS);
}

function sampleInBackground() {
  if (!caller() || document.hidden || !byId("page-cluster").hidden) return;
  // A failure is kept in the history, and shows there.
  sample().catch(() => {});
}

export async function refresh() {
  try {
    await sample();
  } finally {
    draw();
  }
  await refreshBatches();
}

function draw() {
  const latestKnown = moments("").findLast((moment) => moment.hasMetrics);
  const names = latestKnown?.samples("replicas").map(({ labels }) => labels.model) ?? [];
  setOptions(picker, [["", "All models"], ...names.map((name) => [name, name])]);
  const shown = moments(picker.value);
  if (!shown.length) return;
  const outages = outagesIn(shown);
  redraw(byId("cluster-health"), describeHealth(shown.at(-1), outages));
  for (const chart of charts) chart.show(shown, outages);
}

byId("cluster-charts").append(...charts.map((chart) => chart.element));
picker.onchange = draw;

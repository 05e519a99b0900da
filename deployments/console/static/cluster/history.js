// The last few minutes of /metrics. A sample that could not be taken is kept too, as an outage.

import { read } from "../lib/api.js";

const WINDOW_S = 300;
const ANSWER_WITHIN_MS = 8000;
// Replicas report once a second, so a rate over one interval would jitter.
const RATE_INTERVALS = 3;
// A longer pause means that the tab was hidden, and nothing is known of that time.
const LONGEST_INTERVAL_S = 15;

/** Each has its time `at`, and either `byName` with the samples, or `isOutage`, or neither. */
const snapshots = [];
let sampling = null;

/** Raises if the server gives no metrics. Callers at the same time share one request. */
export function sample() {
  sampling ??= takeSample().finally(() => (sampling = null));
  return sampling;
}

async function takeSample() {
  const askedAt = Date.now() / 1000;
  if (askedAt - snapshots.at(-1)?.at > LONGEST_INTERVAL_S) {
    snapshots.push({ at: snapshots.at(-1).at + 0.001 }, { at: askedAt - 0.001 });
  }
  try {
    const { metrics } = await read("metrics?format=json", ANSWER_WITHIN_MS);
    const samples = metrics.flatMap((family) => family.samples);
    const wanted = samples.filter(({ name }) => !name.endsWith("_bucket"));
    const byName = Map.groupBy(wanted, ({ name }) => name.replace("rayloom_", ""));
    snapshots.push({ at: Date.now() / 1000, byName });
  } catch (error) {
    if (error.status !== 401) snapshots.push({ at: Date.now() / 1000, isOutage: true });
    throw error;
  } finally {
    while (snapshots[0]?.at < askedAt - WINDOW_S) snapshots.shift();
  }
}

/** One snapshot, as seen for one model or, with "", for all. */
class Moment {
  #snapshot;
  #earlier;
  #model;

  /** Gains are counted from the snapshot `earlier`. `previous` is the moment before, if any. */
  constructor(snapshot, earlier, model, previous) {
    this.#snapshot = snapshot;
    this.#earlier = earlier;
    this.#model = model;
    this.at = snapshot.at;
    this.seconds = snapshot.at - earlier.at;
    this.hasMetrics = Boolean(snapshot.byName);
    this.isOutage = this.hasMetrics ? this.#isDown(previous) : Boolean(snapshot.isOutage);
  }

  modelsThatAre(state) {
    return this.now("model_state", (labels) => labels.state === state);
  }

  /** Whether no model serves, though one should. A model that is only waking is no outage. */
  #isDown(previous) {
    if (this.modelsThatAre("serving")) return false;
    const wasWanted = previous?.isOutage || previous?.modelsThatAre("serving");
    return Boolean(this.modelsThatAre("failed") || (wasWanted && this.modelsThatAre("loading")));
  }

  samples(name, snapshot = this.#snapshot) {
    const isChosen = ({ labels }) => !this.#model || (labels.model ?? this.#model) === this.#model;
    return (snapshot.byName?.get(name) ?? []).filter(isChosen);
  }

  /** The sum of a metric's series, or of those whose labels pass `accepts`. */
  now(name, accepts = () => true, snapshot = this.#snapshot) {
    const counted = this.samples(name, snapshot).filter(({ labels }) => accepts(labels));
    return counted.reduce((total, { value }) => total + value, 0);
  }

  gain(name, accepts) {
    return Math.max(0, this.now(name, accepts) - this.now(name, accepts, this.#earlier));
  }
}

export function moments(model) {
  const all = [];
  let firstInRow = 0;
  snapshots.forEach((snapshot, index) => {
    // A rate is never taken across a gap.
    if (!snapshots[index - 1]?.byName) firstInRow = index;
    const earlier = snapshots[Math.max(firstInRow, index - RATE_INTERVALS)];
    all.push(new Moment(snapshot, earlier, model, all.at(-1)));
  });
  return all;
}

/** The times `from` and `to` of each outage. One that goes on is `isOpen`. */
export function outagesIn(moments) {
  const outages = [];
  moments.forEach((moment, index) => {
    if (!moment.isOutage) return;
    const before = moments[index - 1] ?? moment;
    if (!before.isOutage || before === moment) outages.push({ from: before.at });
    const after = moments[index + 1];
    Object.assign(outages.at(-1), { to: (after ?? moment).at, isOpen: !after });
  });
  return outages;
}

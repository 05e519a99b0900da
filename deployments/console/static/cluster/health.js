// What is wrong with the cluster now, and the outages of the last minutes, in words.

import { el } from "../lib/dom.js";
import { clock, plural } from "../lib/format.js";
import { badge, hint, userText } from "../lib/widgets.js";

const modelsLink = () => el("a", { href: "#models" }, "Models");

/** Each has a `tone` for its badge, and a `text`. */
function findings(moment) {
  if (!moment.hasMetrics) {
    return [
      { tone: "bad", text: "The server gives no metrics, so nothing is known of its models." },
    ];
  }
  const found = [];
  const modelsWith = (name) => moment.samples(name).filter(({ value }) => value > 0);
  if (!moment.now("database_up")) {
    const text = "The database does not answer, so keys and models cannot be changed. Check it.";
    found.push({ tone: "bad", text });
  }
  for (const { labels } of [...modelsWith("load_failed"), ...modelsWith("rollout_failed")]) {
    const text = [
      "A load of ",
      userText(labels.model),
      " has failed. See why on the ",
      modelsLink(),
      " page.",
    ];
    found.push({ tone: "bad", text });
  }
  for (const { labels } of modelsWith("model_state")) {
    if (labels.state !== "loading") continue;
    const waiting = moment.now("requests_waiting_for_load", ({ model }) => model === labels.model);
    const text = [
      userText(labels.model),
      ` is loading, with ${plural(waiting, "request")} waiting.`,
    ];
    found.push({ tone: "busy", text });
  }
  return found;
}

export function describeHealth(moment, outages) {
  const WORDS = { bad: "problem", busy: "wait" };
  const lines = findings(moment).map(({ tone, text }) =>
    el("div", {}, badge(WORDS[tone], tone), " ", text),
  );
  if (!lines.length)
    lines.push(
      el("div", {}, badge("healthy", "good"), " No load has failed, and the database answers."),
    );
  const describe = ({ from, to, isOpen }) =>
    hint(isOpen ? `Outage since ${clock(from)}` : `Outage from ${clock(from)} to ${clock(to)}`);
  return [lines, outages.map(describe)];
}

// What is left of the caller's own limits and of its team's, from GET /v1/usage.

import { el } from "../lib/dom.js";
import { count, dateAndTime, duration, money, size } from "../lib/format.js";
import { hint, progress, userText } from "../lib/widgets.js";

const TITLES = {
  budget: "Budget",
  tokens_per_day: "Tokens a day",
  tokens_per_minute: "Tokens a minute",
  requests_per_minute: "Requests a minute",
  max_concurrent: "Requests at once",
};

function standing(title, remaining, limit, format, note) {
  const text = `${title}: ${format(remaining)} of ${format(limit)} left`;
  return el("div", {}, progress(text, remaining, limit || 1), hint(note));
}

function standings({ limits, storage }) {
  const shown = Object.entries(limits).map(
    ([name, { limit, used, remaining, reset_s, period }]) => {
      const title = period ? `Budget for the ${period}` : (TITLES[name] ?? name);
      const note = used && reset_s ? `Full again in ${duration(reset_s)}` : "";
      return standing(title, remaining, limit, name === "budget" ? money : count, note);
    },
  );
  if (storage) shown.push(standing("Storage", storage.remaining_bytes, storage.limit_bytes, size));
  return shown.length ? el("div.standings", {}, shown) : hint("It has no limits.");
}

export function ownLimits(own, expiresAt) {
  const card = (label, name, holder, note) =>
    el(
      "article.card",
      { ariaLabel: label },
      el("h2", {}, `${label}: `, userText(name)),
      hint(note),
      standings(holder),
    );
  const expiry = expiresAt && `It expires on ${dateAndTime(expiresAt)}.`;
  return [
    card("Your key", own.key_name, own, expiry),
    own.team && card("Your team", own.team.name, own.team, "All of its keys share these limits."),
  ];
}

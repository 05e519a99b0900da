// An error in plain words: what happened, and what to do next.

import { ApiError } from "./api.js";
import { count, duration } from "./format.js";

const ASK_FOR_KEY = "Enter another key, or ask an admin for one.";
const SEE_LOG = "If it happens again, the server's log has the cause.";

const tryAgain = ({ retryAfterS }) =>
  retryAfterS ? `Try again in ${duration(retryAfterS)}.` : "Try again in a moment.";
const owner = ({ message }) => (message.startsWith("This key's team") ? "Your team" : "Your key");

const REACHED_LIMITS = {
  requests_per_minute: "has sent as many requests as it may in a minute",
  tokens_per_minute: "has used as many tokens as it may in a minute",
  tokens_per_day: "has used all of today's tokens",
  max_concurrent: "already has as many requests running as it may",
  budget: "has spent its budget",
};

function limitReached(error) {
  const what = REACHED_LIMITS[error.param] ?? "has reached a limit";
  const advice = "The Usage page shows your limits, and an admin can raise them.";
  return `${owner(error)} ${what}. ${tryAgain(error)} ${advice}`;
}

function contextIsFull({ message }) {
  const numbers = /length is (\d+) tokens.* room for (\d+)\./.exec(message)?.slice(1);
  const [context, maxTokens] = numbers?.map(Number) ?? [];
  if (maxTokens > context / 2) {
    return (
      `This model has room for ${count(context)} tokens in all, and Max tokens keeps ` +
      `${count(maxTokens)} for the reply. Lower it in Settings.`
    );
  }
  return (
    "This chat is longer than the model can read. Shorten your message, or start a new chat. " +
    "This one stays in the list."
  );
}

/** Errors whose own message is written for a programmer, and is replaced. */
const REWORDED = {
  unreachable: () => "The server does not answer. Check your connection, and that it is running.",
  timed_out: () => "The server has not answered in time. It may be restarting, so wait a moment.",
  outcome_unknown: () =>
    "The server did not answer. Check your connection, see whether this took effect, and if not " +
    "try again.",
  connection_lost: () => "The connection broke before the reply ended. Try again.",
  rate_limit_exceeded: limitReached,
  insufficient_quota: limitReached,
  context_length_exceeded: contextIsFull,
  request_too_large: () =>
    "That is more than the server takes in one request. Send less text or fewer images, or " +
    "start a new chat.",
  overloaded: (error) => `The server is too busy to take this now. ${tryAgain(error)}`,
  starting: (error) => `The server is still starting. ${tryAgain(error)}`,
  server_stopping: () => "The server is stopping. Try again once it is back.",
  deadline_exceeded: () =>
    "This took longer than the server allows a request. See whether it took effect, and if not " +
    "try again.",
  control_unavailable: (error) => {
    const check = error.message.includes("may still") ? "See whether this took effect. " : "";
    return `The process that manages models and keys is restarting. ${check}${tryAgain(error)}`;
  },
  store_unavailable: (error) =>
    `The server cannot use its database. ${tryAgain(error)} If this lasts, check the database.`,
  model_not_loaded: () =>
    "This model is switched off. Choose another, or have an admin load it on the Models page.",
  model_not_allowed: () => "Your key may not use this model. Choose another, or ask an admin.",
  wrong_model_task: () => "This model does not chat. Choose another.",
  admin_key_required: () => "This takes an admin key. Sign out, and enter one.",
  metrics_key: () => `That key is only for reading metrics. ${ASK_FOR_KEY}`,
};

/** What to do about errors whose own message says well what happened. */
const ADVICE = {
  invalid_api_key: ASK_FOR_KEY,
  key_expired: ASK_FOR_KEY,
  key_disabled: ASK_FOR_KEY,
  invalid_image: "Remove the image, or choose a model that takes it.",
  model_load_failed: "Correct that cause or the model's entry, and try again.",
  model_exists: "Choose another name.",
  team_exists: "Choose another name.",
  key_exists: "Import another secret, or leave the field empty to get a new one.",
  team_has_keys: "Edit a key to move it.",
  superseded: "Look at the model's state, and try again if you still need to.",
  cache_in_use: "Its cache can be emptied only while it is idle, so try again then.",
  alias_is_configured: "Nothing has been changed here, so there is nothing to reset.",
  batch_ended: "There is nothing left to cancel.",
};

function generalAdvice(error) {
  if (error.status >= 500) return `${tryAgain(error)} ${SEE_LOG}`;
  if (error.status === 401) return "";
  if (error.status === 404) return "It may just have been removed. Check the name, and try again.";
  return "Correct that, and try again.";
}

/** `advice` takes the place of the usual advice for those error codes that it has. */
export function explain(error, advice = {}) {
  if (!(error instanceof ApiError)) {
    console.error(error);
    return `The console has failed (${error.message}). Reload the page.`;
  }
  if (Object.hasOwn(REWORDED, error.code)) return REWORDED[error.code](error);
  // The API's messages point to routes, which mean nothing here.
  const said = error.message.replace(/ GET \/\S+ lists .*$/, "").trim();
  const sentence = /[.!?]$/.test(said) ? said : `${said}.`;
  const next = advice[error.code] ?? ADVICE[error.code] ?? generalAdvice(error);
  return `${sentence} ${next}`.trim();
}

/** A mistake that the console finds by itself. `param` names the field. */
export const mistake = (message, param, code = null) => new ApiError({ message, param, code }, 400);

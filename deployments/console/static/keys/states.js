// Whether a key works now, and how the Keys page shows that.

import { el } from "../lib/dom.js";
import { dateAndTime } from "../lib/format.js";
import { badge, hint } from "../lib/widgets.js";

const hasExpired = (key) => (key.expires_at ?? Infinity) <= Date.now() / 1000;

export const isUsable = (key) => !key.revoked && !key.disabled && !hasExpired(key);

export function describeState(key) {
  if (key.revoked) return [badge("revoked", "plain"), hint(dateAndTime(key.revoked))];
  if (key.error) return [badge("unreadable", "bad"), el("div.problem", {}, key.error)];
  if (key.disabled) return badge("disabled", "busy");
  if (key.expires_at === null) return badge("active", "good");
  const time = dateAndTime(key.expires_at);
  if (hasExpired(key)) return [badge("expired", "bad"), hint(time)];
  return [badge("active", "good"), hint(`until ${time}`)];
}

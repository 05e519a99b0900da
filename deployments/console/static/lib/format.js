// Numbers and times as text.

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function size(bytes) {
  if (bytes < 1e6) return `${Math.ceil(bytes / 1e3)} kB`;
  if (bytes < 1e9) return `${Math.round(bytes / 1e6)} MB`;
  return `${(bytes / 1e9).toFixed(1)} GB`;
}

/** The server knows no currency. A small cost keeps four digits, so that it is never shown as 0. */
export function money(amount) {
  const digits = { maximumFractionDigits: 2, maximumSignificantDigits: 4 };
  return amount.toLocaleString("en", { ...digits, roundingPriority: "morePrecision" });
}

/** Rounded up, because it says how long to wait. */
export function duration(seconds) {
  if (seconds < 120) return plural(Math.ceil(seconds), "second");
  if (seconds < 2 * 3600) return plural(Math.ceil(seconds / 60), "minute");
  if (seconds < 2 * 86400) return plural(Math.ceil(seconds / 3600), "hour");
  return plural(Math.ceil(seconds / 86400), "day");
}

/** These two take Unix seconds, and give the browser's local time. */
export const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");

export function dateAndTime(seconds) {
  const style = { dateStyle: "medium", timeStyle: "medium" };
  return new Date(1000 * seconds).toLocaleString("en-GB", style);
}

/** Enough of a version's or a node's hash to tell it from the others. */
export const shortHash = (hash) => hash.slice(0, 8);

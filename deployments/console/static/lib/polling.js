// Keeps the page in view fresh, and says so when it cannot.

import { byId, setText } from "./dom.js";
import { explain } from "./errors.js";

const status = byId("page-status");
let poll = null;

export function startPolling(refresh, intervalMs) {
  stopPolling();
  poll = { refresh, intervalMs, queue: Promise.resolve(), timer: null };
  refreshNow();
}

export function stopPolling() {
  clearTimeout(poll?.timer);
  poll = null;
  setText(status, "");
}

/** Refreshes run one after another, so that a slow old answer is never drawn over a newer one. */
export async function refreshNow() {
  const mine = poll;
  if (!mine) return;
  mine.queue = mine.queue.then(() => refreshOnce(mine));
  await mine.queue;
}

async function refreshOnce(mine) {
  if (mine !== poll) return;
  clearTimeout(mine.timer);
  let problem = "";
  try {
    await mine.refresh();
  } catch (error) {
    problem = `This page is not up to date. ${explain(error)}`;
  }
  if (mine !== poll) return;
  setText(status, problem);
  mine.timer = setTimeout(() => document.hidden || refreshNow(), mine.intervalMs);
}

document.addEventListener("visibilitychange", () => document.hidden || refreshNow());

// Tells how an action has ended. It may end minutes later, with another page in view.

import { byId, el } from "./dom.js";
import { explain } from "./errors.js";
import { refreshNow } from "./polling.js";
import { button } from "./widgets.js";

const SUCCESS_SHOWN_MS = 6000;
const outcomes = byId("outcomes");

/** It would pass for the outcome of the action that is about to begin. */
export function forgetSuccess() {
  outcomes.querySelector("[role=status]")?.remove();
}

export function tellSuccess(text) {
  const message = el("p.outcome", { role: "status" }, text);
  forgetSuccess();
  outcomes.append(message);
  setTimeout(() => message.remove(), SUCCESS_SHOWN_MS);
}

/** A problem stays until it is dismissed. */
export function tellProblem(text) {
  const earlier = [...outcomes.querySelectorAll("[role=alert]")];
  if (earlier.some((each) => each.textContent === text)) return;
  const dismiss = () => {
    message.remove();
    document.querySelector("main").focus();
  };
  const alert = el("span", { role: "alert" }, text);
  const message = el("p.outcome.notice", {}, alert, button("Dismiss", dismiss));
  outcomes.append(message);
}

/** Runs an action that has no form. `work` may return a sentence that says what it did. */
export async function act(work) {
  forgetSuccess();
  try {
    const done = await work();
    if (done) tellSuccess(done);
  } catch (error) {
    // The sign-in form says why a key was refused.
    if (error.status !== 401) tellProblem(explain(error));
  }
  await refreshNow();
}

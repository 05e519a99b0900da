// Dialogs. A form stays open until its result is known, and after an error keeps what was typed.

import { el, setText } from "./dom.js";
import { explain } from "./errors.js";
import { elementsOf, readAll, unfolded, writeAll } from "./fields.js";
import { forgetSuccess, tellProblem, tellSuccess } from "./outcomes.js";
import { refreshNow } from "./polling.js";
import { button } from "./widgets.js";

const PROGRESS_EVERY_MS = 500;
// The server names a field as the API does. These find such a name at the start of a line, as in
// "sampling.top_p: …" or "fallbacks[0]: …", and anywhere if it has an underscore.
const LEADING_NAME = /^[a-z_.]+(\[\d+\])?(?=:| is required)/m;
const INNER_NAME = /(?<![\w/'"])[a-z]+(_[a-z]+)+(?![\w/'"])/;

/** The dialog is removed when it closes. The focus then goes back to where it was, or near it. */
function open(title, content, className) {
  const opener = document.activeElement;
  const nearOpener = opener.closest("[tabindex='-1']");
  const dialog = el("dialog", { ariaLabel: title, className }, el("h2", {}, title), content);
  dialog.addEventListener("close", () => {
    dialog.remove();
    if (document.activeElement === document.body) nearOpener?.focus({ preventScroll: true });
  });
  ignoreRestOfDoubleClick(dialog);
  forgetSuccess();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** The second click on the opener would land on whatever the dialog has there, such as Revoke. */
function ignoreRestOfDoubleClick(dialog) {
  const check = (event) => {
    if (event.detail <= 1) {
      dialog.removeEventListener("click", check, { capture: true });
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  };
  dialog.addEventListener("click", check, { capture: true });
}

export function showDialog(title, content, className) {
  const done = button("Done", () => dialog.close(), { className: "primary" });
  const dialog = open(title, [content, el("div.buttons", {}, done)], className);
}

export function closeForms() {
  for (const dialog of document.querySelectorAll("dialog:has(form)")) dialog.close();
}

/**
 * Asks for `fields`, which start with the values in `initial`.
 *
 * `submit(values, changes, warn)` does the work, where `changes` has only the fields that were
 * changed, and `warn` shows one of the server's warnings.
 * It may return a sentence that says what it did, or a function to call once the form has closed.
 * `describeWait(values)` says what is going on meanwhile. The page is then read again, unless the
 * form `isLocal` to the browser. `advice` is as for `explain`.
 */
export function openForm(options) {
  const { title, text, fields = [], initial = {}, verb = "Save", submit, describeWait } = options;
  writeAll(fields, initial);
  const untouched = readAll(fields);
  const notice = el("p.notice", { role: "alert" });
  const waiting = el("p.hint", { role: "status" });
  const cancel = button("Cancel", () => dialog.close());
  const form = el(
    "form",
    {},
    text && el("p", {}, text),
    el("div.fields", {}, elementsOf(fields)),
    el(
      "footer",
      {},
      notice,
      waiting,
      el(
        "div.buttons",
        {},
        cancel,
        el(options.isDangerous ? "button.danger" : "button.primary", {}, verb),
      ),
    ),
  );

  async function submitAndWait() {
    const values = readAll(fields);
    const sayWait = () =>
      setText(waiting, `${describeWait?.(values) ?? "Working"}… It goes on if you close this.`);
    const timer = setInterval(sayWait, PROGRESS_EVERY_MS);
    form.ariaBusy = "true";
    cancel.textContent = "Close";
    try {
      const warn = (warning) => tellProblem(withLabels(warning, fields));
      return await submit(values, changesOf(untouched, values), warn);
    } finally {
      if (!options.isLocal) await refreshNow();
      clearInterval(timer);
      form.ariaBusy = "false";
      cancel.textContent = "Cancel";
      waiting.textContent = "";
    }
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    notice.textContent = "";
    for (const marked of form.querySelectorAll("[aria-invalid]")) marked.ariaInvalid = null;
    try {
      const result = await submitAndWait();
      dialog.close();
      if (typeof result === "function") result();
      else if (result) tellSuccess(result);
    } catch (error) {
      const message = withLabels(explain(error, options.advice), fields);
      if (dialog.open) {
        notice.textContent = message;
        pointTo(LEADING_NAME.exec(error.message)?.[0] ?? error.param, fields);
      } else if (error.status !== 401) {
        tellProblem(`${title}: ${message}`);
      }
    }
  };
  // The browser cannot point to a field that is folded away.
  form.addEventListener("invalid", ({ target }) => unfold(target), { capture: true });
  const dialog = open(title, form);
  return dialog;
}

/** Like `openForm`, but saving with nothing changed only closes the form. */
export function openEditForm({ submit, ...options }) {
  function submitChanges(values, changes, warn) {
    if (!Object.keys(changes).length) return null;
    return submit(values, changes, warn);
  }
  openForm({ ...options, submit: submitChanges });
}

export function confirmThen(verb, subject, text, submit, options = {}) {
  openForm({ title: `${verb} ${subject}`, text, verb, submit, isDangerous: true, ...options });
}

function changesOf(before, after) {
  const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  return Object.fromEntries(Object.entries(after).filter(differs));
}

function withLabels(message, fields) {
  const labels = new Map();
  for (const { name, label, parts = [] } of unfolded(fields)) {
    labels.set(name, label);
    for (const part of parts) labels.set(`${name}.${part.name}`, part.label);
  }
  const labelled = (name) => {
    const label = labels.get(name.replace(/\[\d+\]$/, ""));
    return label ? `“${label}”` : name;
  };
  return message.replace(new RegExp(`${LEADING_NAME.source}|${INNER_NAME.source}`, "gm"), labelled);
}

function pointTo(param, fields) {
  const [name, partName] = param?.split(/[.[]/) ?? [];
  const field = unfolded(fields).find((each) => each.name === name);
  const control = (field?.parts?.find((part) => part.name === partName) ?? field)?.control;
  if (!control) return;
  unfold(control);
  control.ariaInvalid = "true";
  control.focus();
}

function unfold(control) {
  const section = control.closest("details");
  if (section) section.open = true;
}

// Forms in dialogs. One that fails stays open with its error and with what was typed.

import { byId } from "./dom.js";

for (const button of document.querySelectorAll("dialog [data-close]")) {
  button.onclick = () => button.closest("dialog").close();
}

/** A form's values by name, with null for what is left empty. */
export function valuesOf(form) {
  const valueOf = (field) => {
    if (field.type === "checkbox") return field.checked;
    if (!field.value.trim()) return null;
    return field.type === "number" ? field.valueAsNumber : field.value;
  };
  return Object.fromEntries([...form.elements].filter((field) => field.name).map((field) => [field.name, valueOf(field)]));
}

export function ask(dialog, initial, submit) {
  const form = dialog.querySelector("form");
  const notice = form.querySelector(".notice");
  let waiting = false;
  form.reset();
  notice.textContent = "";
  for (const [name, value] of Object.entries(initial)) {
    const field = form.elements.namedItem(name);
    if (field) field[field.type === "checkbox" ? "checked" : "value"] = value ?? "";
  }
  const onsubmit = async (event) => {
    event.preventDefault();
    if (waiting) return;
    form.ariaBusy = waiting = true;
    try {
      await submit(valuesOf(form));
      if (form.onsubmit === onsubmit) dialog.close(); // unless it has been opened again meanwhile
    } catch (error) {
      notice.textContent = error.message;
    } finally {
      form.ariaBusy = waiting = false;
    }
  };
  form.onsubmit = onsubmit;
  dialog.showModal();
}

export function confirmThen(verb, text, action) {
  byId("confirm-text").textContent = text;
  byId("confirm-button").textContent = verb;
  ask(byId("confirm-dialog"), {}, action);
}

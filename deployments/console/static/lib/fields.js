// The fields of forms. Each has the `name` of an API field, a `label`, an `element`, and `read`
// and `write` for its value. An empty field reads as null, which the API takes for the default.

import { el, setOptions } from "./dom.js";
import { mistake } from "./errors.js";

/** Options other than `wide` and `help` become properties of the control. */
function field(name, label, control, options, { read, write }) {
  const { wide, help, ...properties } = options;
  Object.assign(control, { name }, properties);
  const caption = el("span", {}, label, help && el("span.hint", {}, ` ${help}`));
  const element = el(wide ? "label.wide" : "label", {}, caption, control);
  return { name, label, element, control, read, write };
}

function typed(name, label, control, options, parse, show = String) {
  return field(name, label, control, options, {
    read: () => (control.value.trim() ? parse(control.value) : null),
    write: (value) => (control.value = value === null ? "" : show(value)),
  });
}

export function text(name, label, options = {}) {
  const control = el("input", { spellcheck: false, autocomplete: "off", dir: "auto" });
  return typed(name, label, control, options, (value) => value.trim());
}

export function wholeNumber(name, label, options = {}) {
  return typed(name, label, el("input", { type: "number", min: 1 }), options, Number);
}

export function number(name, label, options = {}) {
  return wholeNumber(name, label, { min: 0, step: "any", ...options });
}

const textarea = () => el("textarea", { rows: 2, spellcheck: false, dir: "auto" });

/** Whitespace is kept, as it is part of a prompt. */
export function longText(name, label, options = {}) {
  return typed(name, label, textarea(), { wide: true, ...options }, (value) => value);
}

export function lines(name, label, options = {}) {
  const parse = (value) =>
    value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const show = (value) => value.join("\n");
  return typed(
    name,
    label,
    textarea(),
    { wide: true, help: "one a line", ...options },
    parse,
    show,
  );
}

export function jsonObject(name, label, options = {}) {
  const parse = (value) => {
    try {
      return JSON.parse(value);
    } catch {
      throw mistake(`${name}: should be JSON, such as {"owner": "billing"}.`, name);
    }
  };
  const show = (value) => (Object.keys(value).length ? JSON.stringify(value, null, 2) : "");
  return typed(name, label, textarea(), { wide: true, ...options }, parse, show);
}

/** A day, as 2026-01-31. The bounds keep a half-typed year from being taken for one. */
export function day(name, label) {
  const control = el("input", { type: "date", min: "2020-01-01", max: "2099-12-31" });
  return typed(name, label, control, { help: "UTC" }, (value) => value);
}

/** Unix seconds, shown in the browser's time zone. */
export function localTime(name, label, options = {}) {
  const control = el("input", { type: "datetime-local", max: "9999-12-31T23:59" });
  const parse = (value) => new Date(value).getTime() / 1000;
  const show = (seconds) => {
    const offsetS = 60 * new Date(1000 * seconds).getTimezoneOffset();
    return new Date(1000 * (seconds - offsetS)).toISOString().slice(0, "2026-01-31T09:30".length);
  };
  return typed(name, label, control, { help: "your time", ...options }, parse, show);
}

/** `choices` holds [value, text] pairs, and the first is the default. A value of "" is null. */
export function choice(name, label, choices, options = {}) {
  const control = el("select");
  setOptions(control, choices);
  const write = (value) => {
    // What is not on offer, such as a model that has been removed, must not turn into another.
    const isOffered = [...control.options].some((option) => option.value === value);
    if (value !== null && !isOffered) control.append(el("option", { value }, value));
    control.value = value ?? control.options[0]?.value;
  };
  return field(name, label, control, options, { read: () => control.value || null, write });
}

export function checkbox(name, label, isOnByDefault = false) {
  const control = el("input", { type: "checkbox", name });
  return {
    name,
    label,
    control,
    element: el("label.check.wide", {}, control, label),
    read: () => control.checked,
    write: (value) => (control.checked = value ?? isOnByDefault),
  };
}

/** A field whose value is an object of its parts' values, or null if all of them are empty. */
export function nested(name, label, parts) {
  const read = () => {
    const values = withoutNulls(readAll(parts));
    return Object.keys(values).length ? values : null;
  };
  const element = el("div.parts", {}, elementsOf(parts));
  const write = (value) => writeAll(parts, value ?? {});
  return { name, label, element, control: parts[0].control, parts, read, write };
}

/** Fields that are seldom needed, under a heading that unfolds them. They keep their own names. */
export function folded(title, members) {
  const inside = el("div.fields", {}, elementsOf(members));
  return { members, element: el("details.wide", {}, el("summary", {}, title), inside) };
}

export const elementsOf = (fields) => fields.map(({ element }) => element);

export const unfolded = (fields) => fields.flatMap((each) => each.members ?? each);

export function readAll(fields) {
  return Object.fromEntries(unfolded(fields).map((each) => [each.name, each.read()]));
}

export function writeAll(fields, values) {
  for (const each of unfolded(fields)) each.write(values[each.name] ?? null);
}

export function withoutNulls(values) {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== null));
}

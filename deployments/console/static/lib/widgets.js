// Small parts that several pages show.

import { el, singleClick } from "./dom.js";
import { count } from "./format.js";

const ROWS_AT_A_TIME = 100;

export function button(text, action, properties = {}) {
  return el("button", { type: "button", onclick: singleClick(action), ...properties }, text);
}

/** One of many buttons with the same text. A screen reader also says whose it is. */
export function rowButton(verb, subject, action, properties = {}) {
  return button(verb, action, { ariaLabel: `${verb} ${subject}`, ...properties });
}

export const actions = (...buttons) => el("span.actions", {}, buttons);

/** `tone` is "good", "busy", "bad" or "plain". */
export const badge = (text, tone) => el(`span.badge.${tone}`, {}, text);

export const hint = (...text) => el("div.hint", {}, text);

/** A user's text. It keeps its own direction, and does not disturb that of the text around it. */
export const userText = (text) => el("bdi", {}, text);

/** Names need not be unique, so the id stands below. */
export const nameAndId = (name, id) => [el("div", {}, userText(name)), hint(id)];

export function emptyState(title, ...text) {
  return el("div.empty", {}, el("strong", {}, title), el("p", {}, text));
}

/** Without a `value`, the bar only shows that something is going on. */
export function progress(text, value, max) {
  return el("label.progress", {}, text, el("progress", { max, value }));
}

/**
 * A column has a `title`, a `cell` function of a record, and perhaps a `className`.
 * On a phone, each cell shows its column's title from `data-label`.
 */
export function table(columns, records, keyOf) {
  const heading = ({ title, className }) => el("th", { scope: "col", className }, title);
  const row = (record) => {
    const cells = columns.map(({ title, cell, className }) =>
      el("td", { "data-label": title, className }, cell(record)),
    );
    return el("tr", { "data-key": keyOf?.(record) }, cells);
  };
  const head = el("thead", {}, el("tr", {}, columns.map(heading)));
  return el("table.records", {}, head, el("tbody", {}, records.map(row)));
}

export const tableCard = (...args) => el("div.card.listing", {}, table(...args));

/** Shows the start of a long list, and more of it on request. */
export class LongList {
  #shown = ROWS_AT_A_TIME;
  #draw;

  constructor(draw) {
    this.#draw = draw;
  }

  table(columns, records, keyOf) {
    const showMore = () => {
      this.#shown += ROWS_AT_A_TIME;
      this.#draw();
    };
    const more = el(
      "div.buttons",
      {},
      hint(`${count(this.#shown)} of ${count(records.length)}`),
      button("Show more", showMore),
    );
    const start = records.slice(0, this.#shown);
    return [tableCard(columns, start, keyOf), start.length < records.length && more];
  }
}

/** `select` is for where browsers offer no clipboard: over plain HTTP, except on loopback. */
export function copyButton(getText, select, properties = {}) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(getText());
      element.textContent = "Copied";
    } catch {
      select();
      element.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (element.textContent = "Copy"), 1500);
  };
  const element = button("Copy", copy, { className: "quiet", ...properties });
  return element;
}

export function codeBlock(text, caption = "") {
  const code = el("code", {}, text);
  const copy = copyButton(
    () => text,
    () => getSelection().selectAllChildren(code),
  );
  const header = el("figcaption", {}, el("span", {}, caption), copy);
  return el("figure.code", { dir: "ltr" }, header, el("pre", { tabIndex: 0 }, code));
}

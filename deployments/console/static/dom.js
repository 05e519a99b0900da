// Building elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "span.badge". Properties with a dash, and `role`, are set as attributes. */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** Leaves an unchanged text alone, so that a screen reader does not announce it again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const drawn = new WeakMap();

/** Redraws only when `data` has changed, and gives the focus back to the control with the same `data-focus`. */
export function redraw(container, data, build) {
  const signature = JSON.stringify(data);
  if (drawn.get(container) === signature) return;
  drawn.set(container, signature);
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.focus;
  container.replaceChildren(...[build(data)].flat());
  if (focused) [...container.querySelectorAll("[data-focus]")].find((each) => each.dataset.focus === focused)?.focus();
}

export const emptyState = (title, ...text) => el("div.empty", {}, el("strong", {}, title), el("p", {}, text));

/** On a phone, each cell shows its column's name from `data-label`. */
export function table(headings, rows) {
  const cells = (row) => row.map((cell, column) => el("td", { "data-label": headings[column] }, cell));
  const head = el("thead", {}, el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text))));
  return el("table.records", {}, head, el("tbody", {}, rows.map((row) => el("tr", {}, cells(row)))));
}

export function codeBlock(text, language = "") {
  const code = el("code", {}, text);
  const button = el("button.quiet", { type: "button" }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers offer no clipboard over plain HTTP, except on loopback.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return el("figure.code", {}, el("figcaption", {}, el("span", {}, language), button), el("pre", { tabIndex: 0 }, code));
}

export const count = (number) => number.toLocaleString("en");
export const size = (bytes) => (bytes < 1e9 ? `${Math.round(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

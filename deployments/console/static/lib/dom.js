// Building elements. Strings only ever become text nodes.

import morphdom from "../vendor/morphdom-2.7.8/morphdom-esm.js";

export const byId = (id) => document.getElementById(id);

/**
 * `tag` may carry classes, as in "span.badge". Properties with a dash, and `role`, are set as
 * attributes. Children that are false, null or empty are left out.
 */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Leaves an unchanged text alone, so that a screen reader does not announce it again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Gives `container` these children, by changing only what differs. So a refresh leaves the focus,
 * a selection and an open <details> alone. Elements are matched by their `data-key`.
 */
export function redraw(container, ...children) {
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  morphdom(container, el("div", {}, children), {
    childrenOnly: true,
    getNodeKey: (node) => node.dataset?.key,
    onBeforeElUpdated(shown, wanted) {
      shown.onclick = wanted.onclick;
      if (shown.open) wanted.open = true;
    },
  });
  if (focused && focused !== document.activeElement) {
    (focused.isConnected ? focused : container).focus({ preventScroll: true });
  }
}

/** `options` holds [value, text] pairs. Unchanged options are left alone, as a list may be open. */
export function setOptions(select, options, chosen = select.value) {
  const shown = [...select.options].map(({ value, textContent }) => [value, textContent]);
  if (JSON.stringify(shown) !== JSON.stringify(options)) {
    select.replaceChildren(...options.map(([value, text]) => el("option", { value }, text)));
  }
  const isOffered = options.some(([value]) => value === chosen);
  if (isOffered && select.value !== chosen) select.value = chosen;
}

/** The second click of a double click could land on whatever the first has put there. */
export const singleClick = (action) => (event) => {
  if (event.detail <= 1) action(event);
};

// Light or dark: the system's choice, until the button overrides it.
// Fires "themechange" on the window.

import { byId } from "./dom.js";

const KEY = "rayloom.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  const chosen = localStorage.getItem(KEY);
  return chosen ? chosen === "dark" : system.matches;
}

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
  dispatchEvent(new Event("themechange"));
}

byId("theme").onclick = () => {
  localStorage.setItem(KEY, isDark() ? "light" : "dark");
  apply();
};
system.onchange = apply;
apply();

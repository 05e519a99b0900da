// Light or dark: the system's choice, until the button overrides it. Fires "themechange" on the window.

import { byId } from "./dom.js";

const KEY = "rayloom.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light")) === "dark";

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

// Light or dark. The system decides until the user does.

import { h, icon } from "./dom.js";

const key = "troupe.theme";
const root = document.documentElement;

try {
  const chosen = localStorage.getItem(key);
  if (chosen) root.dataset.theme = chosen;
} catch {
  // A browser that refuses storage follows the system.
}

function toggle() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.setItem(key, root.dataset.theme);
  } catch {
    // The choice lasts until the page is loaded again.
  }
}

export function themeButton() {
  const label = "Switch between light and dark";
  return h("button", { id: "theme", class: "quiet", "aria-label": label, title: label, onclick: toggle }, icon("M20 14.5A8.5 8.5 0 1 1 9.5 4 6.8 6.8 0 0 0 20 14.5z"));
}

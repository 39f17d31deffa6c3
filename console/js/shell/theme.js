// Light or dark. The system decides, unless the user has chosen the other.

import { redraw } from "../dom/render.js";

const STORED_AS = "fatwood.theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const { dataset } = document.documentElement;

const systemTheme = () => (prefersDark.matches ? "dark" : "light");

export const otherTheme = () => ((dataset.theme || systemTheme()) === "dark" ? "light" : "dark");

export function restoreTheme() {
  prefersDark.addEventListener("change", redraw);
  dataset.theme = storage()?.getItem(STORED_AS) ?? "";
}

/** Going back to the system's theme follows the system again. */
export function toggleTheme() {
  dataset.theme = otherTheme() === systemTheme() ? "" : otherTheme();
  storage()?.setItem(STORED_AS, dataset.theme);
  redraw();
}

/** A browser that blocks cookies throws at the mere mention of it. */
function storage() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

// Shortcuts, and the overlay that lists them. An element claims a key with `aria-keyshortcuts`.

import { h } from "../dom/sketch.js";
import { href } from "../route.js";
import { SECTIONS } from "./sections.js";

const FIELDS = "input, textarea, select";
const ACTIONS = [
  ["/", "Filter"],
  ["s", "Write a record to send"],
  ["f", "Give feedback on a result"],
  ["Ctrl Enter", "Send it"],
  ["l", "Start or pause the live tail"],
  ["[ ]", "Older or newer records"],
  ["r", "Go to the list of records"],
  ["↑ ↓", "Choose a record"],
  ["← →", "Read a chart"],
  ["Esc", "Close, or leave a field"],
  ["t", "Light or dark"],
  ["?", "These shortcuts"],
];

/** @param {(typeof SECTIONS)[number]} section */
const keyOf = ({ id, key }) => key ?? id[0];

export function listenForKeys() {
  let isGoing = false;
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (target instanceof Element && target.matches(FIELDS)) {
      if (key === "Escape") document.querySelector("main")?.focus({ preventScroll: true });
      return;
    }
    const section = isGoing && SECTIONS.find((it) => keyOf(it) === key);
    isGoing = !isGoing && key === "g";
    if (section) location.hash = href(section.id);
    else if (press(key)) event.preventDefault();
  });
}

/**
 * Whether an element claims the key.
 * @param {string} key
 */
function press(key) {
  const claimant = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (claimant instanceof HTMLButtonElement) claimant.click();
  else if (claimant instanceof HTMLElement) claimant.focus();
  return claimant !== null;
}

export const showShortcuts = () =>
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog.shortcuts"))?.showModal();

export function shortcutsDialog() {
  /** @type {(title: string, rows: string[][]) => ReturnType<typeof h>} */
  const list = (title, rows) => {
    const keys = (/** @type {string} */ names) => names.split(" ").map((name) => h("kbd", name));
    return h(
      "section",
      h("h3", title),
      h(
        "dl",
        rows.map(([names, does]) => [h("dt", does), h("dd", keys(names))]),
      ),
    );
  };
  const places = SECTIONS.map((it) => [`g ${keyOf(it)}`, it.title]);
  return h(
    "dialog.shortcuts",
    { "aria-label": "Keyboard shortcuts", closedby: "any" },
    h("form", { method: "dialog" }, h("h2", "Keyboard shortcuts"), h("button.button", "Close")),
    h("div", list("Go to", places), list("Do", ACTIONS)),
  );
}

// Starts the console: opens the view that the address names, and keeps it drawn.

import { mount, redraw } from "./dom/render.js";
import { missing } from "./parts/blocks.js";
import { currentRoute } from "./route.js";
import { frame } from "./shell/frame.js";
import { listenForKeys } from "./shell/keys.js";
import { SECTIONS } from "./shell/sections.js";
import { restoreTheme } from "./shell/theme.js";
import { startWatching, watch } from "./state/watch.js";

/** @import { View } from "./route.js" */

function open() {
  const [route, closing] = [currentRoute(), new AbortController()];
  const section = SECTIONS.find(({ id }) => id === route.section);
  const view = route.name ? section?.item : section?.view;
  document.title = [route.name, section?.title, "Fatwood"].filter(Boolean).join(" · ");
  /** @type {ReturnType<View> | undefined} It waits for the first status, which tells it what to read. */
  let opened;
  /** @type {ReturnType<View>} */
  const draw = (status) => {
    opened ??= view?.(route, closing.signal);
    return opened ? opened(status) : missing("page", "overview");
  };
  return { route, closing, draw };
}

let shown = open();

addEventListener("hashchange", () => {
  const before = shown;
  before.closing.abort();
  shown = open();
  redraw();
  // Within one topic, the field that chose the address keeps the focus.
  const isSamePlace = before.route.section === shown.route.section && before.route.name === shown.route.name;
  if (isSamePlace && shown.route.section === "topics") return;
  document.querySelector("main")?.focus();
  scrollTo(0, 0);
});

restoreTheme();
listenForKeys();
startWatching();
mount(document.getElementById("console") ?? document.body, () =>
  frame(shown.route, watch.status && shown.draw(watch.status)),
);

// What surrounds every view: the navigation, and the banner that says when the node is in trouble.

import { needsSignIn } from "../api/client.js";
import { h } from "../dom/sketch.js";
import { prose, tag } from "../parts/blocks.js";
import { icon } from "../parts/icons.js";
import { href } from "../route.js";
import { watch } from "../state/watch.js";
import { clock } from "../text/format.js";
import { shortcutsDialog, showShortcuts } from "./keys.js";
import { SECTIONS } from "./sections.js";
import { otherTheme, toggleTheme } from "./theme.js";

/** @import { Child } from "../dom/sketch.js" */
/** @import { Route } from "../route.js" */

/**
 * @param {Route} route
 * @param {Child} view
 */
export function frame(route, view) {
  const content = h("div.view", { key: `${route.section}/${route.name}`, "data-stale": Boolean(watch.error) }, view);
  return [
    h("button.button.primary.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to content"),
    h(
      "header.side",
      h("a.brand", { href: href("overview") }, h("img", { src: "console/mark.svg", alt: "" }), "fatwood"),
      navigation(route),
      visitor(),
      h("div.side-foot", connection(), tools()),
    ),
    h("main", { tabindex: -1 }, banner(), content),
    shortcutsDialog(),
  ];
}

/** @param {Route} route */
function navigation(route) {
  const sections = SECTIONS.filter((it) => !it.isForAdmins || watch.status?.visitor.admin);
  const links = sections.map(({ id, title }) =>
    h("a", { href: href(id), "aria-current": id === route.section ? "page" : undefined }, icon(id), title),
  );
  return h("nav", { "aria-label": "Sections" }, links);
}

function visitor() {
  const { user, admin } = watch.status?.visitor ?? {};
  return (
    user && h("div.visitor", { title: `Signed in as ${user}` }, icon("users"), h("bdi", user), admin && tag("admin"))
  );
}

function connection() {
  const { status, error } = watch;
  const node = status?.nodes[0];
  const tone = error ? "bad" : status?.cluster.majority ? "good" : "warn";
  return h(
    "div.connection",
    h("span.dot", { "data-tone": tone }),
    h(
      "div",
      h("b", node ? `Node ${node.id}` : "Connecting"),
      h("small", error ? "No answer" : node && `v${node.version}`),
    ),
  );
}

function tools() {
  /** @type {(name: string, title: string, key: string, onclick: () => void) => Child} */
  const tool = (name, title, key, onclick) =>
    h("button.button.quiet", { title, "aria-label": title, "aria-keyshortcuts": key, onclick }, icon(name));
  return [
    tool(otherTheme(), `Use the ${otherTheme()} theme`, "t", toggleTheme),
    tool("keyboard", "Keyboard shortcuts", "?", showShortcuts),
  ];
}

function banner() {
  const { status, error, time } = watch;
  /** @type {(title: string, text: Child) => Child} */
  const alert = (title, text) => h("div.banner", { role: "alert" }, icon("warning"), h("p", h("b", title), " ", text));
  const again = h("button.button", { onclick: () => location.reload() }, "Sign in");
  if (needsSignIn()) return alert("You are not signed in.", again);
  if (error) return alert(error, `${status ? `This is how things stood at ${clock(time)}. ` : ""}Trying again.`);
  return status?.cluster.majority === false && alert("This node has no majority.", prose(status.cluster.summary));
}

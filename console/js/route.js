// Addresses of views: `#/SECTION/NAME?QUERY`.

/** @import { Status } from "./api/shapes.js" */
/** @import { Child } from "./dom/sketch.js" */
/** @typedef {{ section: string, name: string, query: URLSearchParams }} Route */
/**
 * A view is opened once, and works until `signal` aborts. The function that it returns draws it.
 * @typedef {(route: Route, signal: AbortSignal) => (status: Status) => Child} View
 */

/**
 * @param {string} section
 * @param {string} [name] Of a topic, a pipeline or a subject.
 * @param {Record<string, string>} [query]
 */
export function href(section, name, query) {
  const search = String(new URLSearchParams(query));
  return `#/${section}${name ? `/${encodeURIComponent(name)}` : ""}${search && `?${search}`}`;
}

/** @returns {Route} */
export function currentRoute() {
  const [path, search] = location.hash.split("?");
  const [, section, name = ""] = path.split("/");
  return { section: section || "overview", name: decoded(name), query: new URLSearchParams(search) };
}

/** @param {string} name It may have been typed. */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

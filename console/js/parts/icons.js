// Line icons, each one path on a grid of 16.

import { h } from "../dom/sketch.js";

/** @type {Record<string, string>} */
const PATHS = {
  overview: "M2.5 2.5h4.2v6H2.5zM9.3 2.5h4.2v3H9.3zM2.5 11h4.2v2.5H2.5zM9.3 8h4.2v5.5H9.3z",
  pipelines:
    "M1.5 8h3m7 0h3M6 4.5h4A1.5 1.5 0 0 1 11.5 6v4a1.5 1.5 0 0 1-1.5 1.5H6A1.5 1.5 0 0 1 4.5 10V6A1.5 1.5 0 0 1 6 4.5zM7.4 6.7 8.8 8 7.4 9.3",
  topics: "M2.5 4h7m2.5 0h1.5M2.5 8h4m2.5 0h4.5M2.5 12h8m2.5 0h.5",
  "dead-letters": "M14 7V3.5H2v9h6M2 4l6 4.5L14 4M11 10l3 3m0-3-3 3",
  models: "M8 1.8 13.5 4.9v6.2L8 14.2 2.5 11.1V4.9zM2.7 5 8 8l5.3-3M8 8v6",
  learning: "M2.6 7a5.5 5.5 0 0 1 10.2-1.7M13.2 2.3v3.2H10M13.4 9a5.5 5.5 0 0 1-10.2 1.7M2.8 13.7v-3.2H6",
  groups:
    "M6 7.3a2.3 2.3 0 1 0 0-4.6 2.3 2.3 0 0 0 0 4.6zM1.8 13.3a4.2 3.7 0 0 1 8.4 0M10.6 2.9a2.3 2.3 0 0 1 0 4.2M12.2 10a3.9 3.9 0 0 1 2 3.3",
  transactions: "M4.5 2.5h-2v11h2M11.5 2.5h2v11h-2M5.5 8.2l1.8 1.8 3.2-3.7",
  nodes: "M2.5 2.8h11V7h-11zM2.5 9h11v4.2h-11zM5 4.9h.1M5 11.1h.1",
  events: "M1.5 8.5h3L6.5 3l3 10 2-4.5h3",
  users: "M8 7.5a2.6 2.6 0 1 0 0-5.2 2.6 2.6 0 0 0 0 5.2zM3 13.7a5 4 0 0 1 10 0",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2M8 9.7v1.2",
  light:
    "M8 10.7a2.7 2.7 0 1 0 0-5.4 2.7 2.7 0 0 0 0 5.4zM8 1.5v1.2M8 13.3v1.2M1.5 8h1.2M13.3 8h1.2M3.4 3.4l.9.9M11.7 11.7l.9.9M3.4 12.6l.9-.9M11.7 4.3l.9-.9",
  dark: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  keyboard: "M1.5 4h13v8h-13zM4.2 6.7h.1m2.4 0h.1m2.4 0h.1m2.4 0h.1M5.5 9.5h5",
  warning: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M5 3.2 12.5 8 5 12.8z",
  send: "M14 2 9.8 14 7 9 2 6.2zM14 2 7 9",
  close: "M4 4l8 8M12 4l-8 8",
  arrow: "M3 8h10M9.5 4.5 13 8l-3.5 3.5",
};

/** @param {string} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));

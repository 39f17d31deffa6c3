// Numbers and times as people read them.

/** @typedef {number | null | undefined} Figure */

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });
const SIGNED = new Intl.NumberFormat("en", {
  signDisplay: "exceptZero",
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
});
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {Figure} value */
export const count = (value) => (typeof value === "number" ? WHOLE.format(value) : UNKNOWN);

/**
 * Three digits at most: 0.25, 7.4, 12.3, 4.56K.
 * @param {Figure} value
 */
export const short = (value) =>
  typeof value === "number" ? SHORT.format(Number(value.toFixed(value < 1 ? 2 : 1))) : UNKNOWN;

/** @param {Figure} value */
export const rate = (value) => (typeof value === "number" ? `${short(value)}/s` : UNKNOWN);

/** @param {Figure} share From 0 to 1. */
export const percent = (share) => (Number.isFinite(share) ? PERCENT.format(Number(share)) : UNKNOWN);

/** @type {(value: Figure, digits?: number) => string} */
export const decimal = (value, digits = 2) => value?.toFixed(digits) ?? UNKNOWN;

/** @param {number} value */
export const signed = (value) => SIGNED.format(value).replace("-", "−");

/**
 * Three digits, however small: 3.91, 0.0112.
 * @param {Figure} value
 */
export const precise = (value) => (typeof value === "number" ? String(Number(value.toPrecision(3))) : UNKNOWN);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {Figure} ms */
export function duration(ms) {
  if (typeof ms !== "number") return UNKNOWN;
  return ms < 999.5 ? `${short(ms)} ms` : `${short(ms / 1000)} s`;
}

/**
 * To the second: "40 s", "2 min 5 s", "1 h".
 * @param {number} ms
 */
export function span(ms) {
  const seconds = Math.floor(Math.max(ms, 0) / 1000);
  const parts = { h: Math.floor(seconds / 3600), min: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  const words = Object.entries(parts).flatMap(([unit, value]) => (value ? [`${value} ${unit}`] : []));
  return words.join(" ") || "0 s";
}

/** @param {Figure} bytes */
export function size(bytes) {
  if (typeof bytes !== "number") return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

/**
 * The local time of day, or the date if that is not today. A producer may have put any number here.
 * @param {number} ms
 */
export function clock(ms) {
  const date = new Date(ms);
  if (ms < 0 || Number.isNaN(date.getTime())) return UNKNOWN;
  const time = CLOCK.format(date);
  return date.toDateString() === new Date().toDateString() ? time : `${DAY.format(date)} ${time.slice(0, 5)}`;
}

/** @param {number} ms */
export const instant = (ms) => (ms >= 0 && new Date(ms).toJSON()) || String(ms);

/**
 * "model_loaded" as "Model loaded".
 * @param {string} name
 */
export const sentence = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/**
 * "7days" as "7 days".
 * @param {string | undefined} text
 */
export const period = (text) => text?.replace(/(\d)(?=[a-z])/g, "$1 ") ?? UNKNOWN;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

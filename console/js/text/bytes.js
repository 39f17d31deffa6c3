// A record's keys, values and headers as text.

/** @import { Bytes, LogRecord } from "../api/shapes.js" */

const PREVIEW_CHARACTERS = 240;
const PREVIEW_BASE64_CHARACTERS = 64;
const DUMP_LINE_BYTES = 8;

/** @param {string} binary A byte in each character. */
const hex = (binary) => Array.from(binary, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");

/**
 * All of it: text as it is, and anything else in hex.
 * @param {Bytes} bytes
 */
export const whole = (bytes) => (bytes ? (bytes.text ?? hex(atob(bytes.base64 ?? ""))) : "null");

/**
 * Enough for a line.
 * @param {Bytes} bytes
 */
export function preview(bytes) {
  const start = bytes?.base64 ? { ...bytes, base64: bytes.base64.slice(0, PREVIEW_BASE64_CHARACTERS) } : bytes;
  return whole(start).slice(0, PREVIEW_CHARACTERS);
}

/**
 * Lines of an offset, bytes in hex, and those of them that are printable.
 * @param {string} base64
 */
export function dump(base64) {
  const binary = atob(base64);
  const lines = [];
  for (let at = 0; at < binary.length; at += DUMP_LINE_BYTES) {
    const part = binary.slice(at, at + DUMP_LINE_BYTES);
    const offset = at.toString(16).padStart(4, "0");
    lines.push(`${offset}  ${hex(part).padEnd(3 * DUMP_LINE_BYTES)} ${part.replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}

/**
 * Of a repeated name the last, since a dead letter's own headers follow those of its input.
 * @param {LogRecord} record
 * @param {string} name
 */
export const header = (record, name) => record.headers.findLast((it) => it.name === name)?.value?.text;

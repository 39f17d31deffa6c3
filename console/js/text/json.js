// Indents JSON token by token. Parsing and printing it would round big numbers and drop repeated keys.

/** @typedef {{ kind: "name" | "string" | "literal" | "plain", text: string }} Token */

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const INDENT_LEVELS_MAX = 24;

/**
 * The value of a text, or `undefined` if it is not JSON.
 * @param {string | undefined} text
 */
export function parse(text) {
  try {
    return JSON.parse(text ?? "");
  } catch {
    return undefined;
  }
}

/**
 * Numbers in a list share their lines, so that an embedding does not take hundreds.
 * @param {string} json It must be valid.
 */
export function indent(json) {
  const words = json.match(TOKEN) ?? [];
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, INDENT_LEVELS_MAX))}`;
  /** @type {(word: string, index: number) => Token} */
  const token = (word, index) => {
    const [previous, next] = [words[index - 1], words[index + 1]];
    if (word.startsWith('"')) return { kind: next === ":" ? "name" : "string", text: word };
    if (word === "{" || word === "[") {
      depth += 1;
      return { kind: "plain", text: next === "}" || next === "]" ? word : word + newline() };
    }
    if (word === "}" || word === "]") {
      depth -= 1;
      return { kind: "plain", text: previous === "{" || previous === "[" ? word : newline() + word };
    }
    if (word === ",") return { kind: "plain", text: /^[-\d]/.test(next) ? ", " : `,${newline()}` };
    return word === ":" ? { kind: "plain", text: ": " } : { kind: "literal", text: word };
  };
  return words.map(token);
}

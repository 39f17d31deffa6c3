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
 * The members of an object, each as its JSON. Any other value has none.
 * @param {string} json It must be valid.
 */
export function members(json) {
  const words = json.match(TOKEN) ?? [];
  /** @type {Map<string, string>} */
  const found = new Map();
  let [depth, start] = [0, 1];
  for (const [index, word] of words[0] === "{" ? words.entries() : []) {
    if (depth === 1 && (word === "," || word === "}") && index > start) {
      found.set(JSON.parse(words[start]), words.slice(start + 2, index).join(""));
      start = index + 1;
    }
    if (word === "{" || word === "[") depth += 1;
    else if (word === "}" || word === "]") depth -= 1;
  }
  return found;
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

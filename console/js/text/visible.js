// Spells out the characters that would hide text, or reorder the text around them.

/** All control characters but tab and line feed, and those that steer the direction of text or take no room. */
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (it) => `‹U+${it.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`);
}

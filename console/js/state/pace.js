// Repeats work while someone is looking: a hidden tab asks the node for nothing.

import { redraw } from "../dom/render.js";

/** @param {number} ms */
export async function rest(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Runs `step`, redraws and rests, until `signal` aborts. Steps never overlap, so a slow node is asked less often.
 * @param {number} restMs
 * @param {AbortSignal | null} signal
 * @param {() => Promise<void>} step It must not throw.
 */
export async function repeat(restMs, signal, step) {
  while (!signal?.aborted) {
    await step();
    redraw();
    await rest(restMs);
  }
}

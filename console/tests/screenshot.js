// Puts a light load on a node that runs scene.toml, and takes docs/console.png: `screenshot.js URL [SECONDS]`.

import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { launch } from "./browser.js";
import { produce } from "./calls.js";

const REVIEWS = [
  "Lit on the first match, even in the rain.",
  "The box arrived crushed and half empty.",
  "Smells wonderful and burns hot.",
  "Too smoky for an indoor stove.",
  "Two sticks start the whole fire.",
];
const QUESTIONS = ["What is the capital of France?", "Why does resin burn so well?", "How do I store firewood?"];

const [url, seconds = "110"] = process.argv.slice(2);

/** @param {number} second */
async function load(second) {
  const reviews = Math.round(7 + 2.5 * Math.sin(second / 9) + 1.5 * Math.sin(second / 23));
  for (let index = 0; index < reviews; index++) {
    const review = { product: "kindling", text: REVIEWS[(second + index) % REVIEWS.length] };
    const isBroken = index === 0 && second % 8 === 0;
    const value = JSON.stringify(isBroken ? { product: review.product } : review);
    await produce(url, "reviews", value, { key: `order-${4100 + second * 12 + index}` });
    await sleep(1000 / reviews);
  }
  if (second % 5 === 0) await produce(url, "questions", QUESTIONS[second % QUESTIONS.length]);
}

let [second, isDone] = [0, false];
const loading = (async () => {
  while (!isDone) await load(second++);
})();

await sleep(Number(seconds) * 1000);
const browser = await launch();
const page = await browser.newPage({
  viewport: { width: 1400, height: 790 },
  deviceScaleFactor: 1.5,
  colorScheme: "dark",
  reducedMotion: "reduce",
});
await page.goto(url);
// The rates of topics are measured by the page.
await sleep(10_000);
await page.screenshot({ path: fileURLToPath(new URL("../../docs/console.png", import.meta.url)) });
isDone = true;
await Promise.all([loading, browser.close()]);

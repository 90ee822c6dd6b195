// The label sheet: one blind pair at a time, with the choices kept in the browser until they are saved.

import { byId, conversation, element, fill, sideBySide, written } from "./shared.js";

/** @import { Texts } from "./shared.js" */
/**
 * @typedef {object} Pair
 * @property {string} query_id
 * @property {string} language
 * @property {string[]} systems Percent-encoded, so that a search of the page does not give them away.
 * @property {Texts} texts
 */
/** @typedef {{name: string, at: number, winners: Record<number, string>}} Progress */

/** @type {{id: string, pairs: Pair[]}} */
const { id, pairs } = JSON.parse(byId("data").textContent ?? "");
const key = `dikast-labels-${id}`;
const nameField = /** @type {HTMLInputElement} */ (byId("name"));
/** @type {Progress} */
let progress = { name: "", at: 0, winners: {} };

/** @type {(use: () => void) => void} Browsers can be set to refuse storage. */
function withStorage(use) {
  try {
    use();
  } catch {
    byId("unkept").hidden = false;
  }
}

function keep() {
  withStorage(() => localStorage.setItem(key, JSON.stringify(progress)));
}

function restore() {
  withStorage(() => {
    progress = JSON.parse(localStorage.getItem(key) ?? "null") ?? progress;
  });
  nameField.value = progress.name;
  draw();
}

function draw() {
  const { at, winners } = progress;
  const [pair, done] = [pairs[at], Object.keys(winners).length];
  const place = pair ? `Pair ${at + 1} of ${pairs.length}` : "That was the last pair";
  byId("count").textContent = `${place}. ${done} labelled.`;
  byId("done").setAttribute("value", String(done));
  for (const winner of ["model_a", "tie", "model_b"]) {
    byId(winner).setAttribute("aria-pressed", String(winners[at] === winner));
  }
  const skipped = done < pairs.length ? " Next goes to the first pair that you skipped." : "";
  fill(
    byId("shown"),
    pair
      ? sideBySide(pair.texts, pair.texts.cards, pair.language, (card, side) => [
          element("h2", {}, `Answer ${side + 1}`),
          ...conversation(card.turns, pair.language),
          card.text.trim()
            ? written("answer", pair.language, card.text)
            : element("i", {}, "(blank)"),
        ])
      : [
          element(
            "p",
            {},
            `Save your labels, and give the file to dikast arena with --labels.${skipped}`,
          ),
        ],
  );
}

/** @type {(at: number) => void} */
function go(at) {
  progress.at = Math.max(0, Math.min(pairs.length, at));
  keep();
  draw();
  scrollTo(0, 0);
}

/** @type {(winner: string) => void} */
function choose(winner) {
  if (progress.at === pairs.length) return;
  progress.winners[progress.at] = winner;
  go(progress.at + 1);
}

function next() {
  const skipped = pairs.findIndex((_, at) => !progress.winners[at]);
  go(progress.at === pairs.length && skipped >= 0 ? skipped : progress.at + 1);
}

function save() {
  const annotator = progress.name.trim() || undefined;
  const rows = Object.entries(progress.winners).map(([at, winner]) => {
    const { query_id, language, systems } = pairs[Number(at)];
    const [model_a, model_b] = systems.map(decodeURIComponent);
    return `${JSON.stringify({ query_id, language, model_a, model_b, winner, annotator })}\n`;
  });
  const href = URL.createObjectURL(new Blob(rows, { type: "application/jsonl" }));
  element("a", { href, download: `labels${annotator ? `-${annotator}` : ""}.jsonl` }).click();
}

function clear() {
  if (!confirm("Forget the labels in this browser? Saved files are not touched.")) return;
  progress = { name: "", at: 0, winners: {} };
  nameField.value = "";
  go(0);
}

/** @type {[button: string, keys: string[], act: () => void][]} */
const actions = [
  ["model_a", ["1", "arrowleft"], () => choose("model_a")],
  ["model_b", ["2", "arrowright"], () => choose("model_b")],
  ["tie", ["3", "t"], () => choose("tie")],
  ["previous", ["p", "backspace"], () => go(progress.at - 1)],
  ["next", ["n"], next],
  ["save", ["s"], save],
  ["clear", [], clear],
];
for (const [button, , act] of actions) {
  byId(button).addEventListener("click", ({ detail: clicks }) => {
    // After a mouse's click, the space bar must scroll, and not choose again.
    if (clicks > 0) byId(button).blur();
    act();
  });
}
addEventListener("keydown", (event) => {
  // A key that is held down must not label pairs unseen.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === nameField) {
    if (event.key === "Enter") nameField.blur();
    return;
  }
  actions.find(([, keys]) => keys.includes(event.key.toLowerCase()))?.[2]();
});
nameField.addEventListener("input", () => {
  progress.name = nameField.value;
  keep();
});
// A second tab must not write older progress over this one's.
addEventListener("storage", restore);
restore();

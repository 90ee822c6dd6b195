// One query: its conversation, two answers, the verdicts on them, and how every system did.

import { answer } from "./answer.js";
import { element, folded, isolated, sideBySide, written } from "./shared.js";

/** @import { Answer, Grounds, Query, Run, Verdict } from "./filter.js" */
/** @import { Card, Child } from "./shared.js" */

/** @type {(run: Run, set: number) => string} "lost: off topic" makes "lost" needless. */
export function outcomeWords(run, set) {
  const labels = run.sets[set];
  return labels.filter((label) => !labels.some((it) => it.startsWith(`${label}:`))).join(", ");
}

/** @type {(head: string[], rows: Child[][]) => HTMLElement} Without its empty columns. */
function table(head, rows) {
  /** @type {(cell: Child, column: number) => boolean} */
  const isUsed = (_, column) => rows.some((row) => row[column]);
  const titles = head.filter(isUsed).map((title) => element("th", { scope: "col" }, title));
  const body = rows.map((row) =>
    element("tr", {}, ...row.filter(isUsed).map((cell) => element("td", {}, cell))),
  );
  const parts = [element("thead", {}, element("tr", {}, ...titles)), element("tbody", {}, ...body)];
  return element("div", { class: "scroll", tabindex: "0" }, element("table", {}, ...parts));
}

/** @type {(run: Run, verdict: Verdict, grounds: Grounds, language: string) => HTMLElement} */
function verdictBox(run, [a, b, board, ofA, ofB, p], grounds, language) {
  const [first, second] = [run.systems[a], run.systems[b]];
  const { orders, scores, notes = [], replies = [] } = grounds;
  const [system, set] = run.sets[ofA].includes("won") ? [second, ofB] : [first, ofA];
  const isDecided = run.sets[set].includes("lost");
  const rows = (orders ?? []).map((order, at) => [
    isolated(at === 0 ? first : second),
    ...order.map((chance) => chance.toFixed(3)),
  ]);
  return element(
    "div",
    { class: "verdict" },
    element("small", {}, isolated(run.boards[board])),
    element(
      "p",
      {},
      isDecided && element("b", {}, isolated(system === first ? second : first), " won. "),
      isolated(system),
      ` ${outcomeWords(run, set)}.`,
      ...(p === null ? [] : [" The chance that ", isolated(first), ` is better: ${p.toFixed(3)}.`]),
    ),
    scores &&
      element(
        "p",
        {},
        "Scores: ",
        isolated(first),
        ` ${scores[0]}, `,
        isolated(second),
        ` ${scores[1]}.`,
      ),
    orders && table(["Shown first", first, second, "Tie"], rows),
    ...notes.map((note) => element("p", {}, isolated(note))),
    ...replies.map((reply, at) =>
      folded(`What the judge wrote in order ${at + 1}`, false, written("", language, reply)),
    ),
  );
}

/** @type {(run: Run, answer: Answer | undefined) => Child} */
function measures(run, answer) {
  const rows = run.measures.flatMap(([, title, decimals], at) => {
    const value = answer?.[3][at];
    return typeof value === "number" ? [[isolated(title), value.toFixed(decimals)]] : [];
  });
  return (
    rows.length > 0 && folded("Measures", rows.length <= 10, table(["Measure", "Value"], rows))
  );
}

/**
 * @param {Run} run
 * @param {Query} query
 * @param {number[]} systems The one or two that are shown.
 * @param {(side: "left" | "right", system: number) => string} address Of this query with another.
 * @returns {Child[]}
 */
export function queryView(run, { answers, verdicts, language, detail }, systems, address) {
  const { texts, notes = [], grounds = [] } = detail ?? {};
  const boxes = verdicts.flatMap((verdict, at) =>
    systems.includes(verdict[0]) && systems.includes(verdict[1])
      ? [verdictBox(run, verdict, grounds[at] ?? {}, language)]
      : [],
  );
  const isUnmet = run.boards.length > 0 && systems.length > 1 && boxes.length === 0;
  const verdict = element("div", {}, ...boxes, isUnmet && "These two did not meet on this query.");

  // An audit's responses belong to no system, and are all shown.
  const areUnowned = texts?.cards.every((card) => card.system === undefined);
  /** @type {Card[]} */
  const cards =
    texts && areUnowned
      ? texts.cards
      : systems.map(
          (system) => texts?.cards.find((it) => it.system === system) ?? { system, text: "" },
        );
  /** @type {(card: Card) => Child[]} */
  const draw = (card) => {
    const at = answers.findIndex(([system]) => system === card.system);
    return [
      element("h4", {}, isolated(card.title ?? run.systems[card.system ?? 0])),
      notes[at] && element("p", { class: "note" }, isolated(notes[at])),
      ...(texts?.cards.includes(card) ? answer(texts, card, language) : []),
      measures(run, answers[at]),
    ];
  };

  const rows = answers.map(([system, outcomes], at) => {
    const met = verdicts.filter(
      ([a, b, board]) => board === 0 && systems[0] === (system === a ? b : system === b && a),
    );
    /** @type {(side: "left" | "right") => HTMLElement} */
    const show = (side) => element("a", { href: address(side, system), class: "tag" }, side);
    return [
      isolated(run.systems[system]),
      met.map(([a, , , ofA, ofB]) => outcomeWords(run, system === a ? ofA : ofB)).join("; "),
      outcomeWords(run, outcomes),
      notes[at] && isolated(notes[at]),
      !areUnowned && answers.length > 2 && element("span", {}, show("left"), show("right")),
    ];
  });
  const head = [run.role, `Against ${run.systems[systems[0]]}`, "Outcome", "Notes", "Show on the"];
  const all = table(head, rows);
  const shown = texts ?? { turns: [], passages: [], cards };
  return areUnowned
    ? sideBySide(shown, cards, language, draw, all)
    : [...sideBySide(shown, cards, language, draw, verdict), answers.length > 2 && all];
}

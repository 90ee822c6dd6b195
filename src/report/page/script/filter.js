// The queries that a view selects. A view is the part of the address after `#queries?`.

/** @import { Texts } from "./shared.js" */

/**
 * Systems, boards and sets of labels are places in the lists of `Run`.
 * @typedef {[system: number, outcomes: number, slices: number, values: (number | null)[]]} Answer
 * @typedef {[a: number, b: number, board: number, ofA: number, ofB: number, p: number | null]} Verdict
 * @typedef {object} Grounds What a verdict rests on.
 * @property {number[][]} [orders]
 * @property {number[]} [scores]
 * @property {string[]} [notes]
 * @property {string[]} [replies]
 * @typedef {{texts?: Texts, notes?: string[], grounds?: Grounds[]}} Detail
 * @typedef {{id: string, language: string, answers: Answer[], verdicts: Verdict[]}} Entry
 * @typedef {Entry & {detail: Detail | null}} Query
 * @typedef {object} Run
 * @property {[one: string, many: string]} noun
 * @property {string} role What a system is called.
 * @property {string[]} systems
 * @property {string[]} boards
 * @property {[name: string, title: string, decimals: number][]} measures
 * @property {string[][]} sets
 * @property {[Entry, Detail | null][]} queries
 * @typedef {{system: number, rival?: number, outcomes: number, p?: number | null}} Hit
 * @typedef {{query: Query, hits: Hit[], value: number | null}} Match
 */

/** @type {(run: Run, sets: number[]) => string[]} */
export function labelsOf(run, sets) {
  const labels = new Set([...new Set(sets)].flatMap((set) => run.sets[set]));
  return [...labels].sort(new Intl.Collator("en", { numeric: true }).compare);
}

/** @type {(query: Query, pattern: RegExp, systems: number[]) => boolean} */
function hasText({ id, detail }, pattern, systems) {
  const { turns = [], cards = [] } = detail?.texts ?? {};
  const own = cards.filter(({ system }) => system === undefined || systems.includes(system));
  const all = [...turns, ...own.flatMap((card) => card.turns ?? [])];
  return (
    pattern.test(id) ||
    all.some((turn) => pattern.test(turn.content)) ||
    own.some((card) => pattern.test(card.text))
  );
}

/**
 * @param {Run} run
 * @param {Query[]} queries
 * @param {URLSearchParams} view
 * @param {boolean} byVerdict Whether it is verdicts that match, and not answers.
 * @returns {Match[]}
 */
export function select(run, queries, view, byVerdict) {
  /** @type {(key: string, names: string[]) => boolean[]} */
  const named = (key, names) => names.map((name) => name === (view.get(key) ?? name));
  /** @type {(key: string) => boolean[]} */
  const having = (key) =>
    run.sets.map((set) => !view.has(key) || set.includes(view.get(key) ?? ""));
  const [isSystem, isRival] = [named("system", run.systems), named("rival", run.systems)];
  const [hasOutcome, inSlice] = [having("outcome"), having("slice")];
  const board = run.boards.indexOf(view.get("board") ?? run.boards[0]);

  /** @type {(query: Query) => Hit[]} */
  const answerHits = ({ answers }) => {
    const rival = view.has("rival") && answers.find(([system]) => isRival[system]);
    return answers
      .filter(
        ([system, outcomes, slices]) => isSystem[system] && hasOutcome[outcomes] && inSlice[slices],
      )
      .filter((answer) => rival === false || (rival && String(rival[3]) !== String(answer[3])))
      .map(([system, outcomes]) => ({ system, outcomes }));
  };
  /** @type {(query: Query) => Hit[]} */
  const verdictHits = ({ answers, verdicts }) => {
    const outside = new Set(
      answers.filter((answer) => !inSlice[answer[2]]).map(([system]) => system),
    );
    /** @type {Hit[]} */
    const hits = [];
    for (const [a, b, on, ofA, ofB, p] of verdicts) {
      if (on !== board || outside.has(a) || outside.has(b)) continue;
      if (isSystem[a] && isRival[b] && hasOutcome[ofA]) {
        hits.push({ system: a, rival: b, outcomes: ofA, p });
      } else if (isSystem[b] && isRival[a] && hasOutcome[ofB]) {
        hits.push({ system: b, rival: a, outcomes: ofB, p: p === null ? p : 1 - p });
      }
    }
    return hits;
  };

  const text = view
    .get("text")
    ?.normalize()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = text && new RegExp(text, "i");
  const [direction, measure] = view.has("highest") ? [-1, "highest"] : [1, "lowest"];
  const column = run.measures.findIndex(([name]) => name === view.get(measure));
  /** @type {Match[]} */
  const matches = [];
  for (const query of queries) {
    const hits = byVerdict ? verdictHits(query) : answerHits(query);
    if (hits.length === 0) continue;
    if (pattern) {
      const systems = new Set(hits.map((hit) => hit.system));
      for (const { rival } of hits) if (rival !== undefined) systems.add(rival);
      if (!hasText(query, pattern, [...systems])) continue;
    }
    /** @type {number | null} */
    let value = null;
    if (column >= 0) {
      const values = new Map(query.answers.map(([system, , , all]) => [system, all[column]]));
      hits.sort((a, b) => compare(values.get(a.system), values.get(b.system), direction));
      value = values.get(hits[0].system) ?? null;
    }
    matches.push({ query, hits, value });
  }
  return matches.sort((a, b) => compare(a.value, b.value, direction));
}

/** @type {(a: number | null | undefined, b: typeof a, direction: number) => number} Missing last. */
function compare(a, b, direction) {
  const isMissing = [a, b].map((value) => Number(typeof value !== "number"));
  return isMissing[0] - isMissing[1] || direction * ((a ?? 0) - (b ?? 0));
}

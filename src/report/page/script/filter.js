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
 * @typedef {{query: Query, count: number, value: number | null, hits: () => Hit[]}} Match
 * @typedef {(system: number, outcomes: number, rival?: number, p?: number | null) => void} Visit
 */

/** @type {(run: Run, sets: number[]) => string[]} */
export function labelsOf(run, sets) {
  const labels = new Set([...new Set(sets)].flatMap((set) => run.sets[set]));
  return [...labels].sort(new Intl.Collator("en", { numeric: true }).compare);
}

/** @type {(query: Query, pattern: RegExp, systems: boolean[]) => boolean} */
function hasText({ id, detail }, pattern, systems) {
  const { turns = [], cards = [] } = detail?.texts ?? {};
  const own = cards.filter(({ system }) => system === undefined || systems[system]);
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

  const hasRival = view.has("rival");

  /** @type {(query: Query, visit: Visit) => void} */
  const eachAnswer = ({ answers }, visit) => {
    const theirs = hasRival && answers.find(([system]) => isRival[system])?.[3];
    for (const [system, outcomes, slices, values] of answers) {
      const differs = !hasRival || (theirs && String(theirs) !== String(values));
      if (isSystem[system] && hasOutcome[outcomes] && inSlice[slices] && differs)
        visit(system, outcomes);
    }
  };
  /** @type {(query: Query, visit: Visit) => void} */
  const eachVerdict = ({ answers, verdicts }, visit) => {
    const isOutside = run.systems.map(() => false);
    for (const answer of answers) isOutside[answer[0]] = !inSlice[answer[2]];
    // There may be half a million, and a list is slow to take apart.
    for (const { 0: a, 1: b, 2: on, 3: ofA, 4: ofB, 5: p } of verdicts) {
      if (on !== board || isOutside[a] || isOutside[b]) continue;
      if (isSystem[a] && isRival[b] && hasOutcome[ofA]) visit(a, ofA, b, p);
      else if (isSystem[b] && isRival[a] && hasOutcome[ofB])
        visit(b, ofB, a, p === null ? p : 1 - p);
    }
  };
  const each = byVerdict ? eachVerdict : eachAnswer;

  const text = view
    .get("text")
    ?.normalize()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = text && new RegExp(text, "i");
  const [direction, measure] = view.has("highest") ? [-1, "highest"] : [1, "lowest"];
  const column = run.measures.findIndex(([name]) => name === view.get(measure));
  /** @type {(query: Query) => Hit[]} Only for the few that are drawn. */
  const hitsOf = (query) => {
    /** @type {Hit[]} */
    const hits = [];
    each(query, (system, outcomes, rival, p) => hits.push({ system, outcomes, rival, p }));
    const values = new Map(query.answers.map(([system, , , all]) => [system, all[column]]));
    return hits.sort((a, b) => compare(values.get(a.system), values.get(b.system), direction));
  };
  /** @type {Match[]} */
  const matches = [];
  for (const query of queries) {
    const [isHit, isInvolved] = [run.systems.map(() => false), run.systems.map(() => false)];
    let count = 0;
    each(query, (system, _, rival = system) => {
      isHit[system] = isInvolved[system] = isInvolved[rival] = true;
      count += 1;
    });
    if (count === 0 || (pattern && !hasText(query, pattern, isInvolved))) continue;
    const values = query.answers
      .filter((it) => column >= 0 && isHit[it[0]])
      .map((it) => it[3][column]);
    const [value = null] = values.sort((a, b) => compare(a, b, direction));
    matches.push({ query, count, value, hits: () => hitsOf(query) });
  }
  return matches.sort((a, b) => compare(a.value, b.value, direction));
}

/** @type {(a: number | null | undefined, b: typeof a, direction: number) => number} Missing last. */
function compare(a, b, direction) {
  const isMissing = [a, b].map((value) => Number(typeof value !== "number"));
  return isMissing[0] - isMissing[1] || direction * ((a ?? 0) - (b ?? 0));
}

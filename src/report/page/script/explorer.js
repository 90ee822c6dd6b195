// The explorer: filters, the list of queries, and the address that holds the view.

import { labelsOf, select } from "./filter.js";
import { outcomeWords, queryView } from "./query.js";
import { byId, element, fill, isolated, languageName } from "./shared.js";

/** @import { Hit, Match, Query, Run } from "./filter.js" */
/** @import { Child } from "./shared.js" */

const PAGE = 20;
const HITS_NAMED = 3;
/** The keys of a view that say what is open, and not what is selected. */
const CLOSED = { query: "", language: "", left: "", right: "" };

/** @type {Run} */
const run = JSON.parse(byId("data").textContent ?? "");
/** @type {Query[]} */
const queries = run.queries.map(([entry, detail]) => ({ ...entry, detail }));
const answers = queries.flatMap((query) => query.answers);
const verdictSets = new Set();
for (const { verdicts } of queries) {
  for (const [, , , ofA, ofB] of verdicts) verdictSets.add(ofA).add(ofB);
}
const ofVerdicts = labelsOf(run, [...verdictSets]);
let view = new URLSearchParams();

/** @type {(changes: Record<string, string>) => string} An empty value drops its key. */
function address(changes) {
  const entries = Object.entries({ ...Object.fromEntries(view), ...changes });
  return `#queries?${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

/** @type {(changes: Record<string, string>, ...children: Child[]) => HTMLElement} */
function link(changes, ...children) {
  return element("a", { href: address(changes) }, ...children);
}

/** @type {(count: number, noun: string[]) => string} */
function counted(count, [one, many]) {
  return `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
}

/** @type {(hit: Hit) => Child[]} */
function hitWords({ system, rival, outcomes, p }) {
  const against = rival === undefined ? [] : [" against ", isolated(run.systems[rival])];
  const chance = typeof p === "number" && ` (${p.toFixed(3)})`;
  return [isolated(run.systems[system]), ...against, ` ${outcomeWords(run, outcomes)}`, chance];
}

/** @type {(query: Query) => Record<string, string>} */
function opening({ id, language }) {
  return { ...CLOSED, query: id, language };
}

/** @type {(query: Query) => Child[]} */
function caption({ id, language }) {
  return [isolated(id), language !== "und" && isolated(` · ${languageName(language) ?? language}`)];
}

/** @type {(match: Match) => HTMLElement} */
function listed(match) {
  const [{ query, value }, hits] = [match, match.hits()];
  const { turns = [], cards = [] } = query.detail?.texts ?? {};
  const asked = [...turns, ...(cards[0]?.turns ?? [])].findLast(({ role }) => role === "user");
  const measure = run.measures.find(
    ([name]) => name === (view.get("highest") ?? view.get("lowest")),
  );
  const isNarrowed = ["system", "rival", "outcome"].some((key) => view.has(key));
  const named = isNarrowed || hits.length <= HITS_NAMED ? hits.slice(0, HITS_NAMED) : [];
  const notes = named.flatMap((hit) => [" · ", ...hitWords(hit)]);
  if (named.length > 0 && hits.length > HITS_NAMED)
    notes.push(` · ${hits.length - HITS_NAMED} more`);
  if (measure && value !== null)
    notes.push(" · ", isolated(measure[1]), ` ${value.toFixed(measure[2])}`);
  const title = element("span", { dir: "auto" }, asked?.content.trim() || query.id);
  return element(
    "li",
    {},
    link(opening(query), title),
    element("small", {}, ...caption(query), ...notes),
  );
}

/** @type {(matches: Match[]) => Child[]} */
function list(matches) {
  const pages = Math.ceil(matches.length / PAGE);
  const page = Math.max(1, Math.min(pages, Math.floor(Number(view.get("page"))) || 1));
  const turn = [
    page > 1 && link({ page: String(page - 1) }, "← Previous"),
    element("span", {}, `Page ${page} of ${pages}`),
    page < pages && link({ page: String(page + 1) }, "Next →"),
  ];
  return [
    element(
      "ul",
      { class: "matches" },
      ...matches.slice((page - 1) * PAGE, page * PAGE).map(listed),
    ),
    pages > 1 && element("p", { class: "steps" }, ...turn),
  ];
}

/** @type {(query: Query, matches: Match[]) => Child[]} */
function opened(query, matches) {
  const at = matches.findIndex((match) => match.query === query);
  const hit = matches[at]?.hits()[0];
  const present = query.answers.map(([system]) => system);
  const [chosenLeft, chosenRight, rival] = ["left", "right", "rival"].map((key) =>
    present.find((system) => run.systems[system] === view.get(key)),
  );
  const left = chosenLeft ?? hit?.system ?? present[0];
  const met = query.verdicts.find(([a, b]) => a === left || b === left) ?? [];
  const right = [chosenRight, hit?.rival, rival, met[0], met[1], ...present].find(
    (system) => system !== undefined && system !== left,
  );
  const systems = right === undefined ? [left] : [left, right];
  const [leftName, rightName = ""] = systems.map((system) => run.systems[system]);
  const slices = labelsOf(
    run,
    query.answers.map((answer) => answer[2]),
  );
  const noRoom = "The page had no room for the details of this one; the run folder has them.";
  return [
    element(
      "p",
      { class: "steps" },
      link({ ...CLOSED, page: at < PAGE ? "" : String(Math.floor(at / PAGE) + 1) }, "↑ The list"),
      at > 0 && link(opening(matches[at - 1].query), "← Previous"),
      at >= 0 && at + 1 < matches.length && link(opening(matches[at + 1].query), "Next →"),
    ),
    element("h3", {}, ...caption(query)),
    element("p", {}, ...slices.map((slice) => element("span", { class: "tag" }, isolated(slice)))),
    !query.detail && element("p", { class: "note" }, noRoom),
    ...queryView(run, query, systems, (side, system) =>
      address({ left: leftName, right: rightName, [side]: run.systems[system] }),
    ),
  ];
}

function render() {
  const outcome = view.get("outcome") ?? "";
  const isOfAnswers = outcome !== "" && !ofVerdicts.includes(outcome) && !view.has("rival");
  const byVerdict =
    run.boards.length > 0 &&
    !isOfAnswers &&
    ["outcome", "rival", "board"].some((key) => view.has(key));
  const matches = select(run, queries, view, byVerdict);
  const hits = matches.reduce((sum, match) => sum + match.count, 0);
  const query = queries.find(
    ({ id, language }) =>
      id === view.get("query") && language === (view.get("language") ?? language),
  );
  const verdicts = byVerdict ? `, with ${counted(hits, ["verdict", "verdicts"])}` : "";
  byId("count").textContent =
    `${matches.length.toLocaleString("en")} of ${counted(queries.length, run.noun)}${verdicts}.`;
  fill(byId("shown"), query ? opened(query, matches) : list(matches));
}

/** @type {(title: string, key: string, all: string, options: string[][]) => Child} */
function chooser(title, key, all, options) {
  const items = [["", all], ...options].map(([value, text = value]) =>
    element("option", { value }, text),
  );
  return (
    options.length > 0 && element("label", {}, title, element("select", { name: key }, ...items))
  );
}

/** @type {(names: string[]) => string[][]} */
function choices(names) {
  return names.map((name) => [name]);
}

const filters = /** @type {HTMLFormElement} */ (byId("filters"));
const several = choices(run.systems.length > 1 ? run.systems : []);
const ofAnswers = labelsOf(
  run,
  answers.map((answer) => answer[1]),
);
const orders = run.measures.flatMap(([name, title]) =>
  ["lowest", "highest"].map((end) => [`${end}=${name}`, `${title}, ${end} first`]),
);
fill(filters, [
  chooser(run.role, "system", "Any", several),
  chooser(run.boards.length > 0 ? "Against" : "Differs from", "rival", "Any", several),
  chooser("Outcome", "outcome", "Any", choices([...ofVerdicts, ...ofAnswers])),
  chooser(
    "Slice",
    "slice",
    "All",
    choices(
      labelsOf(
        run,
        answers.map((answer) => answer[2]),
      ),
    ),
  ),
  chooser("Verdicts of", "board", run.boards[0], choices(run.boards.slice(1))),
  chooser("Order", "order", "By id", orders),
  element("label", {}, "Text", element("input", { name: "text", type: "search" })),
  element("a", { href: "#queries" }, "Clear"),
]);
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", ({ target }) => {
  const { name, value } = /** @type {HTMLInputElement} */ (target);
  const [, end, measure] = value.match(/^(lowest|highest)=(.*)$/s) ?? [];
  const order = { lowest: "", highest: "", ...(end && { [end]: measure }) };
  const next = address({ ...CLOSED, page: "", ...(name === "order" ? order : { [name]: value }) });
  // Each keystroke would otherwise be a step back.
  history[name === "text" ? "replaceState" : "pushState"](null, "", next);
  readAddress();
  render();
});

/** @returns {boolean} Whether the address is of a view. */
function readAddress() {
  const [, found, rest] = location.hash.match(/^#(queries)(?:\?(.*))?$/s) ?? [];
  if (found) view = new URLSearchParams(rest);
  return found !== undefined;
}

function follow() {
  const isView = readAddress();
  const end = ["lowest", "highest"].find((key) => view.has(key));
  for (const control of filters.querySelectorAll("select, input")) {
    const field = /** @type {HTMLInputElement} */ (control);
    const order = end ? `${end}=${view.get(end)}` : "";
    field.value = field.name === "order" ? order : (view.get(field.name) ?? "");
  }
  if (!isView && byId("shown").hasChildNodes()) return;
  render();
  if (!isView) return;
  byId("queries").scrollIntoView();
  byId("shown").focus({ preventScroll: true });
}

addEventListener("hashchange", follow);
// A link to the view that is already open changes no address.
addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")?.href === location.href) follow();
});
follow();

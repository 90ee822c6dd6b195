// One answer as it was written, with marks laid over it, and the evidence for each sentence.

import { byId, conversation, element, folded, isolated, written } from "./shared.js";

/** @import { Card, Check, Child, Sentence, Source, Span, Texts } from "./shared.js" */

/** @type {(text: string, span: Span) => string} */
function part(text, [start, end]) {
  return Array.from(text).slice(start, end).join("");
}

/** @type {(sentence: Sentence) => boolean} Whether any claim of it fails the first test. */
function fails({ checks }) {
  return checks.some(({ test, holds }) => test === checks[0].test && holds === false);
}

/** @type {(card: Card) => Child[]} */
function marked({ text, sentences = [] }) {
  const characters = Array.from(text);
  /** @type {Child[]} */
  const pieces = [];
  let end = 0;
  for (const { span } of sentences.filter(fails)) {
    if (!span) continue;
    pieces.push(characters.slice(end, span[0]).join(""));
    pieces.push(element("mark", {}, characters.slice(...span).join("")));
    end = span[1];
  }
  return [...pieces, characters.slice(end).join("")];
}

/** @type {(texts: Texts, source: Source) => HTMLElement} Leads to the passage, if it has text. */
function sourceLink(texts, source) {
  if (typeof source === "string") return element("span", { class: "tag" }, isolated(source));
  const button = element("button", { class: "tag" }, isolated(texts.passages[source].id));
  button.addEventListener("click", () => {
    const selector = `[data-passage="${source}"]`;
    const own = button.closest("article")?.querySelector(selector);
    const passage = /** @type {HTMLElement} */ (own ?? byId("shown").querySelector(selector));
    passage.closest("details")?.setAttribute("open", "");
    passage.focus();
  });
  return button;
}

/** @type {(texts: Texts, check: Check, language: string) => HTMLElement} */
function finding(texts, { holds, test, p, note, against = [], quotes = [] }, language) {
  const [tone, word] =
    holds === null ? ["", "? unchecked"] : holds ? ["yes", "✓ supported"] : ["no", "✗ unsupported"];
  const quoted = quotes.map((quote) => {
    const [source, text] =
      typeof quote === "string"
        ? [null, quote]
        : [sourceLink(texts, quote[0]), part(texts.passages[quote[0]].text, quote[1])];
    return element("blockquote", {}, source, written("quote", language, text));
  });
  return element(
    "div",
    { class: "check" },
    test && `${test}: `,
    element("b", { class: tone }, word),
    p !== undefined && ` ${p.toFixed(2)}`,
    note && isolated(` (${note})`),
    against.length > 0 && (holds ? " by " : " when held against "),
    ...against.map((source) => sourceLink(texts, source)),
    ...quoted,
  );
}

/** @type {(texts: Texts, card: Card, sentences: Sentence[], language: string) => HTMLElement} */
function evidence(texts, card, sentences, language) {
  const items = sentences.map(({ span, text = "", cites = [], checks }) =>
    element(
      "li",
      {},
      written("sentence", language, span ? part(card.text, span) : text),
      cites.length > 0 &&
        element("small", {}, "Cites ", ...cites.map((it) => sourceLink(texts, it))),
      ...checks.flatMap((check, at) => [
        check.claim !== checks[at - 1]?.claim && written("claim", language, check.claim),
        finding(texts, check, language),
      ]),
    ),
  );
  return element("ol", { class: "evidence" }, ...items);
}

/** @type {(texts: Texts, card: Card, language: string) => Child[]} */
export function answer(texts, card, language) {
  const { sentences, facts } = card;
  const legend = "Marked sentences hold something that was found unsupported.";
  return [
    ...conversation(card.turns, language),
    card.text.trim() ? written("answer", language, ...marked(card)) : element("i", {}, "(blank)"),
    sentences?.some(fails) && element("p", { class: "quiet" }, legend),
    sentences && folded("Sentence by sentence", true, evidence(texts, card, sentences, language)),
    facts && folded("The reference's claims", true, evidence(texts, card, facts, language)),
  ];
}

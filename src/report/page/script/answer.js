// One answer as it was written, with marks laid over it, and the evidence for each sentence.

import { conversation, element, folded, isolated, passages, written } from "./shared.js";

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

/**
 * A source's name. If it has text, that opens on the spot, so that the reader keeps their place.
 * @type {(texts: Texts, source: Source, language: string) => HTMLElement}
 */
function sourceLink(texts, source, language) {
  if (typeof source === "string") return element("span", { class: "tag" }, isolated(source));
  const name = isolated(texts.passages[source].id);
  const button = element("button", { class: "tag", "aria-expanded": "false" }, name);
  /** @type {HTMLElement | undefined} */
  let passage;
  button.addEventListener("click", () => {
    passage ??= passages(texts, [source], [], language)[0];
    if (passage.isConnected) passage.remove();
    else button.parentElement?.after(passage);
    button.ariaExpanded = String(passage.isConnected);
  });
  return button;
}

/** @type {(texts: Texts, check: Check, language: string) => HTMLElement[]} */
function finding(texts, { holds, test, p, note, against = [], quotes = [] }, language) {
  const [tone, word] =
    holds === null ? ["", "? unchecked"] : holds ? ["yes", "✓ supported"] : ["no", "✗ unsupported"];
  const quoted = quotes.map((quote) => {
    const [source, text] =
      typeof quote === "string"
        ? [null, quote]
        : [sourceLink(texts, quote[0], language), part(texts.passages[quote[0]].text, quote[1])];
    return element("blockquote", {}, source, written("quote", language, text));
  });
  const verdict = element(
    "div",
    { class: "check" },
    test && `${test}: `,
    element("b", { class: tone }, word),
    against.length > 0 && " by ",
    ...against.map((source) => sourceLink(texts, source, language)),
    p !== undefined && ` ${p.toFixed(2)}`,
    note && isolated(` (${note})`),
  );
  return [verdict, ...quoted];
}

/** @type {(texts: Texts, card: Card, sentences: Sentence[], language: string) => HTMLElement} */
function evidence(texts, card, sentences, language) {
  const items = sentences.map(({ span, text = "", cites = [], checks }) =>
    element(
      "li",
      {},
      written("sentence", language, span ? part(card.text, span) : text),
      cites.length > 0 &&
        element(
          "div",
          { class: "cites" },
          "Cites ",
          ...cites.map((it) => sourceLink(texts, it, language)),
        ),
      ...checks.flatMap((check, at) => [
        check.claim !== undefined &&
          check.claim !== checks[at - 1]?.claim &&
          written("claim", language, check.claim),
        ...finding(texts, check, language),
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

// What the explorer and the label sheet both draw. Users' text only ever becomes text nodes.

/** @typedef {[number, number]} Span Code points, the last one excluded. */
/** @typedef {{role: string, content: string}} Turn */
/** @typedef {{id: string, text: string, relevant?: boolean}} Passage */
/** @typedef {number | string} Source A passage's place, or the name of a source with no text. */
/** @typedef {[number, Span] | string} Quote */
/**
 * @typedef {object} Check
 * @property {boolean | null} holds
 * @property {string} [claim]
 * @property {string} [test]
 * @property {number} [p]
 * @property {string} [note]
 * @property {Source[]} [against]
 * @property {Quote[]} [quotes]
 */
/** @typedef {{span?: Span, text?: string, cites?: Source[], checks: Check[]}} Sentence */
/**
 * @typedef {object} Card One answer.
 * @property {string} text
 * @property {number} [system]
 * @property {string} [title]
 * @property {Turn[]} [turns] Those that the other answers do not share.
 * @property {number[]} [passages]
 * @property {number[]} [cited]
 * @property {boolean} [borrowed]
 * @property {Sentence[]} [sentences]
 * @property {Sentence[]} [facts]
 */
/** @typedef {{turns: Turn[], reference?: string, passages: Passage[], cards: Card[]}} Texts */
/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | undefined>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) node.setAttribute(name, value);
  }
  fill(node, children);
  return node;
}

/** @type {(node: Element, children: Child[]) => void} */
export function fill(node, children) {
  node.replaceChildren();
  for (const child of children) if (child) node.append(child);
}

/** @type {(id: string) => HTMLElement} */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {(text: string) => HTMLElement} A name, which must not turn its neighbours around. */
export function isolated(text) {
  return element("bdi", {}, text);
}

const languages = new Intl.DisplayNames("en", { type: "language", fallback: "none" });

/** @type {(code: string) => string | undefined} */
export function languageName(code) {
  try {
    return code === "und" ? undefined : languages.of(code);
  } catch {
    return undefined;
  }
}

/** @type {(kind: string, language: string, ...children: Child[]) => HTMLElement} */
export function written(kind, language, ...children) {
  const lang = languageName(language) && language;
  return element("div", { class: `written ${kind}`, dir: "auto", lang }, ...children);
}

/** @type {(turns: Turn[] | undefined, language: string) => HTMLElement[]} */
export function conversation(turns, language) {
  return (turns ?? []).map(({ role, content }) =>
    element(
      "div",
      { class: "turn" },
      element("small", {}, isolated(role)),
      written(role === "user" ? "query" : "", language, content),
    ),
  );
}

/** @type {(title: string, isOpen: boolean, ...children: Child[]) => HTMLElement} */
export function folded(title, isOpen, ...children) {
  const open = isOpen ? "" : undefined;
  return element("details", { open }, element("summary", {}, title), ...children);
}

/** @type {(texts: Texts, places: number[], cited: number[], language: string) => HTMLElement[]} */
export function passages(texts, places, cited, language) {
  return places.map((place) => {
    const { id, text, relevant } = texts.passages[place];
    const label = relevant === undefined ? "" : `labelled ${relevant ? "" : "not "}relevant`;
    const notes = [cited.includes(place) && "cited", label].filter(Boolean).join(", ");
    return element(
      "div",
      { class: "source" },
      element("small", {}, element("b", {}, isolated(id)), notes && ` · ${notes}`),
      written("passage", language, text),
    );
  });
}

/**
 * The conversation, the answers side by side, and their passages: once, if they are the same.
 * @param {Texts} texts
 * @param {Card[]} cards
 * @param {string} language
 * @param {(card: Card, side: number) => Child[]} draw The answer itself.
 * @param {Child} [verdict]
 * @returns {Child[]}
 */
export function sideBySide(texts, cards, language, draw, verdict) {
  const areShared = cards.every((card) => String(card.passages) === String(cards[0].passages));
  /** @type {(owners: Card[]) => Child} */
  const sources = (owners) => {
    const { passages: places, borrowed } = owners[0] ?? {};
    const cited = owners.flatMap((card) => card.cited ?? []);
    const title = borrowed && owners.length === 1 ? "Other systems' passages" : "Passages";
    return places && folded(title, true, ...passages(texts, places, cited, language));
  };
  const articles = cards.map((card, side) =>
    element("article", {}, ...draw(card, side), !areShared && sources([card])),
  );
  const { reference } = texts;
  return [
    ...conversation(texts.turns, language),
    verdict,
    element("div", { class: "sides" }, ...articles),
    reference !== undefined && folded("Reference", true, written("reference", language, reference)),
    areShared && sources(cards),
  ];
}

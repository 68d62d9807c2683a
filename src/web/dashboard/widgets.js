// The parts that several views are made of.

/** @import {Answer} from "./answers.js" */
/** @import {Attributes, Child} from "./dom.js" */
/** @import {Changes} from "./view.js" */
import { wordsOf } from "./client.js";
import { make } from "./dom.js";
import { count, sum } from "./format.js";
import { chosen, urlWith } from "./view.js";

/** Even a list that is shown in full has no more, or the page would grow slow. */
const MOST_ITEMS = 500;

/** @type {Record<string, string>} */
export const STATE_TONES = {
  requested: "coming",
  booting: "coming",
  integrating: "coming",
  available: "good",
  draining: "leaving",
  drained: "leaving",
  terminating: "leaving",
};

/** @type {(tone: string, text: string) => Element} */
export const tag = (tone, text) => make("span", { class: `tag ${tone}` }, text);

/** @type {(tone: string, title: string, ...words: Child[]) => Element} */
export const banner = (tone, title, ...words) =>
  make("p", { class: `banner ${tone}` }, make("strong", {}, title), " ", words);

/** @type {(...words: Child[]) => Element} */
export const note = (...words) => make("p", { class: "note" }, words);

/** @type {(text: string, action: string, subject: string, more?: Attributes) => Element} */
export const button = (text, action, subject, more = {}) =>
  make("button", { type: "button", "data-action": action, "data-subject": subject, ...more }, text);

/** @type {(text: string, changes: Changes, more?: Attributes) => Element} */
export const link = (text, changes, more = {}) => make("a", { href: urlWith(changes), ...more }, text);

/**
 * A link for each value that the URL's parameter `name` can have. `titles` goes by those values.
 * @type {(name: string, titles: Record<string, string>, current: string) => Child}
 */
export const choices = (name, titles, current) =>
  Object.entries(titles).map(([value, title]) =>
    link(title, { [name]: value }, { "aria-current": String(value === current) })
  );

/**
 * What `draw` makes of the answer, or else why there is none.
 * @type {<Value>(answer: Answer<Value>, draw: (value: Value) => Child) => Child}
 */
export const answered = ({ value, error }, draw) =>
  value === undefined ? note(error ? `Not known, as ${wordsOf(error)}.` : "Loading…") : draw(value);

/**
 * What `draw` makes of the first few items, with a link to the rest.
 * @type {<Item>(name: string, items: Item[], few: number, draw: (items: Item[]) => Child) => Child}
 */
export const shortened = (name, items, few, draw) => {
  const isOpen = chosen("all") === name;
  const shown = items.slice(0, isOpen ? MOST_ITEMS : few);
  return [
    draw(shown),
    items.length > few && make(
      "p",
      { class: "more", "data-key": "more" },
      `${count(shown.length)} of ${count(items.length)} · `,
      link(isOpen ? "Show fewer" : "Show more", { all: isOpen ? null : name }),
    ),
  ];
};

/**
 * A column is its title and its kind. A `number` or a `word` is never broken, a `name` only if it is
 * very long, and `text` wherever needed. On a phone each row becomes a small card, whose numbers bear their titles.
 * @typedef {[string, "number" | "word" | "name" | "text" | "order"]} Column
 * @type {(columns: Column[], rows: {key?: string, cells: Child[]}[], ifEmpty: string) => Element}
 */
export const table = (columns, rows, ifEmpty) => {
  if (rows.length === 0) return note(ifEmpty);
  /** @type {(content: Child, place: number) => Element} */
  const cell = (content, place) => {
    const [title, kind] = columns[place];
    return make("td", { class: kind, "data-title": title }, make("span", {}, content));
  };
  return make(
    "table",
    {},
    make(
      "thead",
      {},
      make("tr", {}, columns.map(([title, kind]) => make(title ? "th" : "td", { class: kind }, title))),
    ),
    make("tbody", {}, rows.map(({ key = "", cells }) => make("tr", { "data-key": key }, cells.map(cell)))),
  );
};

/** @type {(parts: {tone: string, size: number}[], whole: number) => Element} */
export const bar = (parts, whole) => {
  const widths = parts.map((part) => 100 * Math.max(0, part.size) / (whole || 1));
  const rectangles = parts.map(({ tone }, place) =>
    make("rect", { class: tone, x: `${sum(widths.slice(0, place))}%`, width: `${widths[place]}%`, height: "100%" })
  );
  return make("svg", { class: "bar", "aria-hidden": "true" }, rectangles);
};

/** @type {(spent: number, budget: number) => Element} */
export const budgetBar = (spent, budget) =>
  bar([{ tone: spent >= budget ? "bad" : spent >= 0.8 * budget ? "warn" : "good", size: spent }], budget);

/** @type {(title: string, value: Child, gauge: Element, detail: string) => Element} */
export const figure = (title, value, gauge, detail) =>
  make(
    "div",
    { class: "card" },
    make("dt", {}, title),
    make("dd", {}, make("strong", {}, value), gauge, make("small", {}, detail)),
  );

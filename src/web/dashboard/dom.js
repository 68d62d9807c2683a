// Builds the page. Strings only ever become text nodes and attribute values, never markup.

/** @typedef {Node | string | null | false} Child */
/** @typedef {Record<string, string | number>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "line", "text", "rect"]);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const make = (tag, attributes = {}, ...children) => {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
};

/** @type {<T extends Element>(selector: string, kind: new () => T) => T} */
export const find = (selector, kind) => {
  const element = document.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page lacks ${selector}`);
  return element;
};

/**
 * Makes an element hold `children`, changing what it has in place, so that focus and selection stay.
 * @type {(selector: string, ...children: Child[]) => void}
 */
export const show = (selector, ...children) => morph(find(selector, Element), make("div", {}, ...children));

/** @type {(node: Node) => string} */
const identity = (node) => node.nodeName + (node instanceof Element ? node.getAttribute("data-key") : "");

/** @type {(old: Element, wanted: Element) => void} */
const morph = (old, wanted) => {
  const children = [...wanted.childNodes];
  const identities = new Set(children.map(identity));
  for (const gone of [...old.childNodes].filter((node) => !identities.has(identity(node)))) gone.remove();
  children.forEach((child, place) => {
    const there = old.childNodes[place] ?? null;
    if (!there || identity(there) !== identity(child)) {
      old.insertBefore(child, there);
    } else if (there instanceof Element && child instanceof Element) {
      for (const name of there.getAttributeNames()) if (!child.hasAttribute(name)) there.removeAttribute(name);
      for (const { name, value } of child.attributes) there.setAttribute(name, value);
      morph(there, child);
    } else if (there.nodeValue !== child.nodeValue) {
      there.nodeValue = child.nodeValue;
    }
  });
  while (old.childNodes.length > children.length) old.lastChild?.remove();
};

/** @type {(titles: (string | Element)[], rows: Element[], ifEmpty: string) => Element} */
export const table = (titles, rows, ifEmpty) => {
  if (rows.length === 0) return make("p", { class: "empty" }, ifEmpty);
  const head = titles.map((title) => title instanceof Element ? title : make("th", {}, title));
  return make("table", {}, make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...rows));
};

/** @type {(...cells: Child[]) => Element} */
export const row = (...cells) => make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));

/** @type {(text: string, action: string, subject: string, more?: Attributes) => Element} */
export const button = (text, action, subject, more = {}) =>
  make("button", { type: "button", "data-action": action, "data-subject": subject, ...more }, text);

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString();

/** @type {(value: number) => string} */
export const money = (value) => value.toLocaleString([], { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @type {(at: string | number) => string} */
export const clock = (at) => new Date(at).toLocaleTimeString([], { hourCycle: "h23" });

/** @type {(at: string) => Element} */
export const time = (at) => {
  const [day, today] = [new Date(at), new Date()].map((date) => date.toLocaleDateString());
  return make("time", { datetime: at }, day === today ? clock(at) : `${day} ${clock(at)}`);
};

/** @type {(since: string, now: string) => string} */
export const age = (since, now) => {
  const seconds = Math.max(0, Date.parse(now) - Date.parse(since)) / 1000;
  if (seconds < 120) return `${Math.floor(seconds)}\u00a0s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}\u00a0min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)}\u00a0h` : `${Math.floor(seconds / 86400)}\u00a0d`;
};

// Builds the page. Strings only ever become text nodes and attribute values, never markup.

/** @typedef {Node | string | null | undefined | false | Children} Child */
/** @typedef {Array<Child>} Children */
/** @typedef {Record<string, string | number>} Attributes */

const SVG_TAGS = new Set(["svg", "rect"]);

/** @type {(child: Child) => (Node | string)[]} */
const nodesOf = (child) => Array.isArray(child) ? child.flatMap(nodesOf) : child ? [child] : [];

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} */
export const make = (tag, attributes = {}, ...children) => {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...nodesOf(children));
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
export const show = (selector, ...children) => morph(find(selector, Element), make("div", {}, children));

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

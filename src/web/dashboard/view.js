// What the page shows stands in its URL, after the `#`, so that it can be sent to a colleague.

/** @typedef {Record<string, string | number | null>} Changes */

/** @type {() => URLSearchParams} */
const parameters = () => new URLSearchParams(location.hash.slice(1));

/**
 * Empty if the URL does not have it.
 * @type {(name: string) => string}
 */
export const chosen = (name) => parameters().get(name) ?? "";

/**
 * The key of `choices` that the URL has, or else `otherwise`.
 * @type {(name: string, choices: object, otherwise: string) => string}
 */
export const chosenOf = (name, choices, otherwise) => Object.hasOwn(choices, chosen(name)) ? chosen(name) : otherwise;

/**
 * The URL of this view with some changes. An empty value takes its parameter away.
 * @type {(changes: Changes) => string}
 */
export const urlWith = (changes) => {
  const changed = parameters();
  for (const [name, value] of Object.entries(changes)) value ? changed.set(name, String(value)) : changed.delete(name);
  return `#${changed}`;
};

/**
 * Changes the view without a step in the browser's history.
 * @type {(changes: Changes) => void}
 */
export const choose = (changes) => {
  const url = urlWith(changes);
  history.replaceState(null, "", url === "#" ? location.pathname : url);
  dispatchEvent(new HashChangeEvent("hashchange"));
};

// Asks whether an order is meant, and gives it.

/** @import {Status} from "./api.d.ts" */
import { call } from "./client.js";
import { find, show } from "./dom.js";

/**
 * `killsJobs` makes the dialog start on Cancel. Otherwise it starts on the order, so that Enter gives it.
 * @typedef {{verb: string, object: string, consequence: string, killsJobs?: boolean, path: string, body: object, outcome: string}} Order
 */

/** @type {(id: string) => string} */
const drainPath = (id) => `drones/${encodeURIComponent(id)}/drain`;

/**
 * By the `data-action` of a button. Each gets its `data-subject`.
 * @type {Record<string, (subject: string, status: Status) => Order>}
 */
export const ORDERS = {
  drain: (id) => ({
    verb: "Drain",
    object: id,
    consequence: "It takes no new jobs, and ends once its jobs have. It is replaced if it is still needed.",
    path: drainPath(id),
    body: { force: false },
    outcome: `Draining ${id}.`,
  }),
  force: (id) => ({
    verb: "End",
    object: id,
    consequence: "It ends now. Any job that still runs on it is killed.",
    killsJobs: true,
    path: drainPath(id),
    body: { force: true },
    outcome: `Ending ${id}.`,
  }),
  pause: (site) => ({
    verb: "Pause",
    object: site || "all sites",
    consequence: "Nothing is launched there until you unpause. The drones go on working.",
    path: "pause",
    body: { site: site || null },
    outcome: "Launches are paused.",
  }),
  unpause: (site, { pauses, alarms }) => ({
    verb: "Unpause",
    object: site || "all sites",
    consequence: [
      pauses.some((pause) => pause.winding_down) &&
      "This ends the wind-down. The drones that it has reached still leave.",
      "Launches go on. Any frozen drone there is taken for lost, and is ended.",
    ].filter(Boolean).join(" "),
    killsJobs: alarms.some((alarm) => alarm.kind === "frozen"),
    path: "unpause",
    body: { site: site || null },
    outcome: "Launches go on.",
  }),
};

/** @type {(order: Order) => Promise<boolean>} */
const isConfirmed = ({ verb, object, consequence, killsJobs = false }) => {
  const dialog = find("#confirm", HTMLDialogElement);
  show("#question", `${verb} ${object}?`);
  show("#consequence", consequence);
  show("#yes", verb);
  dialog.classList.toggle("kills", killsJobs);
  dialog.returnValue = "";
  dialog.showModal();
  find(killsJobs ? "#no" : "#yes", HTMLElement).focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true })
  );
};

/**
 * Returns the words that tell what has come of it.
 * @type {(order: Order) => Promise<string>}
 */
export const give = async (order) => {
  if (!await isConfirmed(order)) return "Cancelled. No order was given.";
  await call(order.path, { body: order.body });
  return order.outcome;
};

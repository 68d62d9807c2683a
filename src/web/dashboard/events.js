// The alarms that have been raised, and the orders that were given.

/** @import {Order, RaisedAlarm, Status} from "./api.d.ts" */
/** @import {Child} from "./dom.js" */
import { ask, OFTEN_MS } from "./answers.js";
import { show } from "./dom.js";
import { between, message, time } from "./format.js";
import { answered, shortened, table, tag } from "./widgets.js";

const FEW = 15;

/** @type {(alarms: RaisedAlarm[], now: string) => Child} */
const alarmTable = (alarms, now) =>
  table(
    [["Raised", "word"], ["Kind", "word"], ["For", "number"], ["Cleared", "number"], ["Message", "text"]],
    alarms.map(({ raised, cleared, kind, message: text }) => ({
      cells: [
        time(raised),
        tag(cleared ? "faint" : "bad", kind),
        between(raised, cleared ?? now),
        cleared ? time(cleared) : "not yet",
        message(text),
      ],
    })),
    "No alarm has been raised.",
  );

/** @type {(orders: Order[]) => Child} */
const orderTable = (orders) =>
  table(
    [["Given", "word"], ["By", "name"], ["Taken", "number"], ["Order", "text"]],
    orders.map(({ given, by, order, taken }) => ({ cells: [time(given), by, taken ? time(taken) : "not yet", order] })),
    "No order has been given.",
  );

/** @type {(status: Status) => void} */
export const showEvents = ({ now }) => {
  show(
    "#alarms",
    answered(ask("alarms"), (/** @type {{alarms: RaisedAlarm[]}} */ { alarms }) => {
      const standingFirst = alarms.toSorted((a, b) => Number(a.cleared !== null) - Number(b.cleared !== null));
      return shortened("alarms", standingFirst, FEW, (shown) => alarmTable(shown, now));
    }),
  );
  show(
    "#orders",
    answered(
      ask("orders", {}, 2 * OFTEN_MS),
      (/** @type {{orders: Order[]}} */ { orders }) => shortened("orders", orders.toReversed(), FEW, orderTable),
    ),
  );
};

// What stands above every view: the pool's name, the controls, its pauses and alarms, and any outage.

/** @import {Status} from "./api.d.ts" */
import { OFTEN_MS } from "./answers.js";
import { session, wordsOf } from "./client.js";
import { make, show } from "./dom.js";
import { count, duration, message, moment, time } from "./format.js";
import { banner, button, link, tag } from "./widgets.js";

const MOST_ALARMS = 4;

/** @type {(status: Status) => void} */
export const showHeader = ({ name, pauses, alarms }) => {
  document.title = `${alarms.length > 0 ? `(${alarms.length}) ` : ""}${name} · dronekeeper`;
  show("#name", name);
  const isHeld = pauses.some((pause) => !pause.site) || alarms.some((alarm) => alarm.kind === "frozen");
  const order = isHeld ? button("Unpause", "unpause", "") : button("Pause launches", "pause", "");
  show(
    "#controls",
    session.mayOrder ? order : tag("faint", "read-only"),
    button("Sign out", "leave", "", { "data-key": "leave" }),
  );
  const more = alarms.length - MOST_ALARMS;
  show(
    "#banners",
    pauses.map(({ site, by, since, winding_down }) =>
      banner(
        "warn",
        winding_down ? "Winding down" : "Paused",
        `Nothing is launched${site ? ` at ${site}` : ""}${
          winding_down ? " and all drones are drained" : ""
        }, by order of ${by} at `,
        time(since),
      )
    ),
    alarms.slice(0, MOST_ALARMS).map((alarm) => banner("bad", alarm.kind, message(alarm.message))),
    more > 0 && banner("bad", `${count(more)} more`, link("Show all alarms", { tab: "events", all: "alarms" })),
  );
  show(
    "#zone",
    `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}. Money is counted by the days and months of UTC.`,
  );
};

/**
 * `heard` is when the figures on the page came, if any have.
 * @type {(error: unknown, heard: number?) => void}
 */
export const showOutage = (error, heard) => {
  const words = wordsOf(error);
  const outage = () =>
    error !== undefined && banner(
      "bad",
      "No news from the manager",
      // A screen reader is told of the outage once, and not of each second that passes.
      make("span", { role: "alert" }, `${words.charAt(0).toUpperCase()}${words.slice(1)}.`),
      heard !== null && ` The figures are from ${moment(heard)}, ${duration(Date.now() - heard)} ago.`,
      ` This page tries again every ${Math.ceil(OFTEN_MS / 1000)}\u00a0s.`,
    );
  show("#outage", outage());
  show("#story-outage", outage());
};

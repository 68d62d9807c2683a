// The table of drones, a page at a time, and one drone's story.

/** @import {Drone, Drones, Site, Story} from "./client.js" */
import { age, button, count, find, make, money, row, show, table, time } from "./dom.js";

const PAGE = 50;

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

/**
 * Where each page after the first began, up to the one that is shown.
 * @type {string[]}
 */
export const cursors = [];

/** @type {() => string} */
export const dronesPath = () => {
  const query = new URLSearchParams({ limit: String(PAGE), after: cursors.at(-1) ?? "" });
  for (const [name, value] of new FormData(find("#filter", HTMLFormElement))) {
    if (value) query.set(name, String(value).trim());
  }
  return `drones?${query}`;
};

/** @type {(state: string) => Element} */
const stateTag = (state) => make("span", { class: `tag ${STATE_TONES[state] ?? ""}` }, state);

/** @type {(drone: Drone, now: string) => Element} */
const droneRow = (drone, now) => {
  const order = drone.ordered ? "End now" : "Drain";
  return make(
    "tr",
    { "data-key": drone.id },
    make("td", {}, button(drone.id, "story", drone.id, { class: "link" })),
    make("td", {}, `${drone.site} / ${drone.machine_type ?? "?"}`),
    make("td", { class: "detail" }, count(drone.cores)),
    make("td", {}, stateTag(drone.state), drone.frozen && make("span", { class: "tag bad" }, "frozen")),
    make("td", {}, age(drone.since, now)),
    make("td", { class: "detail faint" }, drone.idle ? "idle" : drone.reason),
    make(
      "td",
      {},
      button(order, drone.ordered ? "force" : "drain", drone.id, { "aria-label": `${order} ${drone.id}` }),
    ),
  );
};

/** @type {(name: string, all: string, values: string[]) => void} */
const showChoices = (name, all, values) =>
  show(
    `#filter [name=${name}]`,
    make("option", { value: "" }, all),
    ...values.map((value) => make("option", { value, "data-key": value }, value)),
  );

/** @type {(page: Drones, sites: Site[], now: string) => void} */
export const showDrones = ({ drones, total, next }, sites, now) => {
  showChoices("site", "All sites", sites.map((site) => site.name));
  showChoices("state", "All states", Object.keys(STATE_TONES));
  const titles = ["Drone", "Site / type", "Cores", "State", "For", "Why", make("td")];
  show("#drones", table(titles, drones.map((drone) => droneRow(drone, now)), "No drones."));
  find("#pages", HTMLElement).hidden = !next && cursors.length === 0;
  show(
    "#pages",
    make("span", { class: "faint" }, `Page ${cursors.length + 1} · ${count(total)} drones`),
    button("Previous", "previous", "", { "aria-disabled": String(cursors.length === 0) }),
    button("Next", "next", next ?? "", { "aria-disabled": String(!next) }),
  );
};

/** @type {(story: Story) => void} */
export const showStory = ({ drone, core_hours, cost, steps }) => {
  const facts = [
    `Node ${drone.node}`,
    drone.address,
    drone.remote_id,
    `${money(core_hours)} core-hours`,
    `cost ${money(cost)}`,
  ];
  show("#story-title", drone.id);
  show(
    "#steps",
    make("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    table(["Time", "State", "Why"], steps.map((step) => row(time(step.at), stateTag(step.state), step.reason)), ""),
  );
  find("#story", HTMLDialogElement).showModal();
};

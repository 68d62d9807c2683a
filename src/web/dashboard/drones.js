// The living and the ended drones, a page at a time, and one drone's story.

/** @import {Answer} from "./answers.js" */
/** @import {Drone, Drones, EndedDrones, Site, Status, Story} from "./api.d.ts" */
/** @import {Child} from "./dom.js" */
/** @import {Changes} from "./view.js" */
import { ask, OFTEN_MS } from "./answers.js";
import { session } from "./client.js";
import { find, make, show } from "./dom.js";
import { amount, between, count, message, time } from "./format.js";
import { choose, chosen, chosenOf } from "./view.js";
import { answered, button, link, note, STATE_TONES, table, tag } from "./widgets.js";

const PAGE = 25;
const STATES = { ...STATE_TONES, ended: "faint" };
/** A search of the ended drones may have to read all of them. */
const ENDED_EVERY_MS = 2 * OFTEN_MS;

/** @type {(state: string) => Element} */
const stateTag = (state) => tag(STATE_TONES[state] ?? "faint", state);

/** @type {(drone: Drone) => Child[]} */
const firstCells = (
  { id, site, machine_type },
) => [link(id, { drone: id }, { class: "id" }), `${site} / ${machine_type ?? "?"}`];

/** @type {(drone: Drone, cost: number) => string} */
const costOf = (drone, cost) => drone.price_per_hour === null ? "unknown" : amount(cost);

/** @type {(text: string, changes: Changes, isThere: boolean) => Element} */
const pageLink = (text, changes, isThere) =>
  link(text, isThere ? changes : {}, { class: "button", "aria-disabled": String(!isThere) });

/** @type {(name: string, all: string, values: string[]) => void} */
const showOptions = (name, all, values) => {
  // A value that the pool no longer has stays on offer while it is chosen, so that it can be seen and undone.
  const offered = [...new Set([...values, chosen(name)])].filter(Boolean);
  const selector = `#filter [name=${name}]`;
  show(
    selector,
    make("option", { value: "" }, all),
    offered.map((value) => make("option", { value, "data-key": value }, value)),
  );
  const select = find(selector, HTMLSelectElement);
  if (select.value !== chosen(name)) select.value = chosen(name);
};

/** @type {(status: Status) => void} */
export const showDrones = (status) => {
  const configured = /** @type {typeof ask<{sites: Site[]}>} */ (ask)("sites").value?.sites.map((site) => site.name);
  const sites = [...configured ?? [], ...status.summary.map((group) => group.site)];
  showOptions("site", "All sites", sites);
  showOptions("state", "All states", Object.keys(STATES));
  const filter = { search: chosen("search").trim(), site: chosen("site") };
  const [state, page] = [chosenOf("state", STATES, ""), Math.max(1, parseInt(chosen("page")) || 1)];
  const isRetired = configured && filter.site && !sites.includes(filter.site);
  if (isRetired || state === "ended") {
    show("#pages");
    show(
      "#drones",
      note(
        isRetired
          ? `The site ${filter.site} is not configured, and has no living drone.`
          : "Only ended drones are shown.",
      ),
    );
  } else {
    showLiving(ask("drones", { ...filter, state, limit: PAGE, skip: (page - 1) * PAGE }), page, status.now);
  }
  showEnded(ask("ended", { ...filter, limit: PAGE, after: chosen("older") }, ENDED_EVERY_MS));
};

/** @type {(answer: Answer<Drones>, page: number, now: string) => void} */
const showLiving = (answer, page, now) => {
  if (answer.value) {
    const pages = Math.max(1, Math.ceil(answer.value.total / PAGE));
    if (page > pages) return choose({ page: pages > 1 ? pages : null });
    show(
      "#pages",
      pages > 1 && [
        make(
          "span",
          { class: "faint" },
          `Page ${count(page)} of ${count(pages)} · ${count(answer.value.total)} drones`,
        ),
        pageLink("Previous", { page: page > 2 ? page - 1 : null }, page > 1),
        pageLink("Next", { page: page + 1 }, page < pages),
      ],
    );
  }
  /** @type {(drone: Drone) => Child[]} */
  const cells = (drone) => {
    const [order, action] = drone.ordered ? ["End now", "force"] : ["Drain", "drain"];
    return [
      firstCells(drone),
      [count(drone.cores), [stateTag(drone.state), drone.frozen && tag("bad", "frozen")], between(drone.since, now)],
      [drone.idle ? "idle" : message(drone.reason)],
      [session.mayOrder && button(order, action, drone.id, { "aria-label": `${order} ${drone.id}` })],
    ].flat(1);
  };
  show(
    "#drones",
    answered(answer, ({ drones }) =>
      table(
        [["Drone", "name"], ["Site / type", "name"], ["Cores", "number"], ["State", "word"], ["For", "number"], [
          "Why",
          "text",
        ], ["", "order"]],
        drones.map((drone) => ({ key: drone.id, cells: cells(drone) })),
        ["search", "site", "state"].some(chosen) ? "No living drone matches." : "No drones.",
      )),
  );
};

/** @type {(answer: Answer<EndedDrones>) => void} */
const showEnded = (answer) => {
  const isFirstPage = !chosen("older");
  if (answer.value) {
    const { drones, next } = answer.value;
    if (drones.length === 0 && !isFirstPage) return choose({ older: null });
    show(
      "#ended-pages",
      (next || !isFirstPage) &&
        [pageLink("Newest", { older: null }, !isFirstPage), pageLink("Older", { older: next }, next !== null)],
    );
  }
  show(
    "#ended",
    answered(answer, ({ drones }) =>
      table(
        [["Drone", "name"], ["Site / type", "name"], ["Ended", "number"], ["Lived", "number"], ["Cost", "number"], [
          "Why",
          "text",
        ]],
        drones.map((drone) => ({
          key: drone.id,
          cells: [
            ...firstCells(drone),
            time(drone.ended),
            between(drone.created, drone.ended),
            costOf(drone, drone.cost),
            message(drone.reason),
          ],
        })),
        ["search", "site"].some(chosen) ? "No ended drone matches." : "None has ended yet.",
      )),
  );
};

/** If the search has left just one drone, this opens its story. */
export const openOnlyMatch = () => {
  const links = document.querySelectorAll("[data-tab=drones] a.id");
  if (links.length === 1 && links[0] instanceof HTMLElement) links[0].click();
};

/** @type {(story: Story) => Child} */
const storyOf = ({ drone, ended, core_hours, cost, steps, orders }) => {
  const facts = [
    `Node ${drone.node}`,
    drone.address,
    drone.remote_id,
    `${amount(core_hours)} core-hours`,
    `cost ${costOf(drone, cost)}${ended ? "" : " so far"}`,
  ];
  const events = [
    ...orders.map(({ given, by, order }) => ({ at: given, state: "order", reason: `${by}: ${order}` })),
    ...steps,
  ];
  return [
    make("p", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    table(
      [["Time", "word"], ["State", "word"], ["Why", "text"]],
      events.toSorted((a, b) => Date.parse(a.at) - Date.parse(b.at)).map(({ at, state, reason }) => ({
        cells: [time(at), stateTag(state), message(reason)],
      })),
      "No step is recorded.",
    ),
  ];
};

/** @type {(id: string) => void} */
export const showStory = (id) => {
  const dialog = find("#story", HTMLDialogElement);
  if (!id) return dialog.close();
  show("#story-title", id);
  show("#steps", answered(ask(`drones/${encodeURIComponent(id)}`), storyOf));
  if (!dialog.open) dialog.showModal();
};

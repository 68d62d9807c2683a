// The pool at a glance: banners, figures, sites, waiting jobs and decisions.

/** @import {Explanation, Group, Plan, Site, Status} from "./client.js" */
import { button, count, make, money, row, show, table, time } from "./dom.js";
import { STATE_TONES } from "./drones.js";

const MOST_SHAPES = 100;
const MOST_ALARMS = 8;

/** @type {Record<string, string>} */
const HEALTH_TONES = { ok: "good", degraded: "warn", paused: "warn", failing: "bad", unreadable: "bad" };
/** @type {Record<string, string>} */
const LEVEL_TONES = { warning: "warn", error: "bad" };
/** @type {Record<string, string>} */
const WAIT_TONES = { free_capacity: "good", drones_coming: "coming", launching: "coming", no_fit: "bad" };

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((all, value) => all + value, 0);

/** @type {(tone: string, title: string, ...words: (string | Element)[]) => Element} */
export const banner = (tone, title, ...words) =>
  make("p", { class: `banner ${tone}` }, make("strong", {}, title), ...words);

/** @type {(parts: {tone: string, size: number}[], whole: number) => Element} */
const bar = (parts, whole) => {
  const widths = parts.map((part) => 100 * part.size / (whole || 1));
  const rectangles = parts.map(({ tone }, place) =>
    make("rect", { class: tone, x: `${sum(widths.slice(0, place))}%`, width: `${widths[place]}%`, height: "100%" })
  );
  return make("svg", { class: "bar", "aria-hidden": "true" }, ...rectangles);
};

/** @type {(groups: Group[]) => {state: string, tone: string, size: number}[]} */
const byState = (groups) =>
  Object.entries(STATE_TONES)
    .map(([state, tone]) => ({
      state,
      tone,
      size: sum(groups.map((group) => group.state === state ? group.count : 0)),
    }))
    .filter((part) => part.size > 0);

/** @type {(title: string, value: string, gauge: Element, detail: string) => Element} */
const figure = (title, value, gauge, detail) =>
  make(
    "div",
    { class: "card" },
    make("dt", {}, title),
    make("dd", {}, make("strong", {}, value), gauge, make("small", {}, detail)),
  );

/** @type {(title: string, spent: number, budget: number?) => Element} */
const spending = (title, spent, budget) => {
  if (budget === null) return figure(title, money(spent), bar([], 1), "no budget is set");
  const tone = spent >= budget ? "bad" : spent >= 0.8 * budget ? "warn" : "good";
  return figure(title, money(spent), bar([{ tone, size: spent }], budget), `of a budget of ${money(budget)}`);
};

/** @type {(status: Status) => void} */
export const showHeader = ({ name, pauses, alarms }) => {
  document.title = `${alarms.length > 0 ? `(${alarms.length}) ` : ""}${name} · dronekeeper`;
  show("#name", name);
  const isHeld = pauses.some((pause) => !pause.site) || alarms.some((alarm) => alarm.kind === "frozen");
  show(
    "#controls",
    isHeld ? button("Unpause", "unpause", "") : button("Pause launches", "pause", ""),
    button("Sign out", "leave", ""),
  );
  const more = alarms.length - MOST_ALARMS;
  show(
    "#banners",
    ...pauses.map(({ site, by, since, winding_down }) =>
      banner(
        "warn",
        winding_down ? "Winding down" : "Paused",
        `Nothing is launched${site ? ` at ${site}` : ""}, by order of ${by} at `,
        time(since),
      )
    ),
    ...alarms.slice(0, MOST_ALARMS).map((alarm) => banner("bad", alarm.kind, alarm.message)),
    more > 0 && banner("bad", `${more} more`, "`dronekeeper status` lists all alarms."),
  );
};

/** @type {(status: Status, plan: Plan) => void} */
export const showFigures = ({ summary }, plan) => {
  const { supply_cores, coming_cores, demand_cores, allocation } = plan;
  const cores = [{ tone: "good", size: supply_cores }, { tone: "coming", size: coming_cores }];
  const drones = sum(summary.map((group) => group.count));
  const waits = ["good", "coming", "warn", "bad"].map((tone) => ({
    tone,
    size: sum(plan.waiting.map((jobs) => (WAIT_TONES[jobs.code] ?? "warn") === tone ? jobs.count : 0)),
  }));
  const jobs = sum(waits.map((part) => part.size));
  const stuck = sum(waits.slice(2).map((part) => part.size));
  show(
    "#figures",
    figure(
      "Cores in service",
      count(supply_cores),
      bar(cores, Math.max(demand_cores, supply_cores + coming_cores)),
      `${count(demand_cores)} wanted, ${count(coming_cores)} on their way`,
    ),
    figure(
      "Drones",
      count(drones),
      bar(byState(summary), drones),
      allocation === null ? "none in service" : `${Math.round(100 * allocation)}% allocated`,
    ),
    figure("Waiting jobs", count(jobs), bar(waits, jobs), `${count(stuck)} with no drone coming`),
    spending("Cost per hour", plan.cost_per_hour, plan.budget.per_hour),
    spending("Spent this month", plan.spent_this_month, plan.budget.per_month),
  );
};

/** @type {(site: Site, status: Status) => Element} */
const siteItem = (site, { summary, pauses }) => {
  const groups = summary.filter((group) => group.site === site.name);
  const states = byState(groups);
  const order = pauses.some((pause) => (pause.site ?? site.name) === site.name) ? "Unpause" : "Pause";
  const size = `${count(sum(groups.map((group) => group.cores)))} cores · ${
    money(sum(groups.map((group) => group.cost_per_hour)))
  }/h`;
  return make(
    "li",
    { "data-key": site.name },
    make(
      "div",
      { class: "tools" },
      make("strong", {}, site.name),
      make("span", { class: `tag ${HEALTH_TONES[site.health]}` }, site.health),
      make("small", {}, size),
      button(order, order.toLowerCase(), site.name, { "aria-label": `${order} ${site.name}` }),
    ),
    bar(states, sum(states.map((part) => part.size))),
    make(
      "small",
      {},
      states.length === 0 && "no drones",
      ...states.flatMap((
        { state, tone, size },
      ) => [make("span", { class: `key ${tone}` }, `${count(size)} ${state}`), " "]),
    ),
    site.refused_at && make("p", {}, make("small", {}, "Refused at ", time(site.refused_at), `: ${site.last_refusal}`)),
    site.next_try && make("p", {}, make("small", {}, "Next try at ", time(site.next_try))),
  );
};

/** @type {(sites: Site[], status: Status) => void} */
export const showSites = (sites, status) => show("#sites", ...sites.map((site) => siteItem(site, status)));

/** @type {(plan: Plan) => void} */
export const showWaiting = ({ waiting }) => {
  const rows = waiting.toSorted((a, b) => b.count - a.count).slice(0, MOST_SHAPES).map((jobs) =>
    row(
      count(jobs.count),
      jobs.first_job,
      jobs.request,
      make("span", {}, make("span", { class: `key ${WAIT_TONES[jobs.code] ?? "warn"}` }), jobs.reason),
    )
  );
  const more = waiting.length - MOST_SHAPES;
  show(
    "#waiting",
    table(["Jobs", "First", "Each asks for", "Why they wait"], rows, "No job waits for a drone."),
    more > 0 && make("p", { class: "empty" }, `and ${count(more)} smaller groups`),
  );
};

/** @type {(explanation: Explanation) => void} */
export const showExplanation = ({ job, request, ahead, reasons, wait, batch_system_reason, expected_start }) => {
  const why = reasons.map((cause) =>
    reasons.length > 1 ? `${count(cause.count)} tasks: ${cause.reason}` : cause.reason
  );
  show(
    "#explanation",
    request === null
      ? `Job ${job} is not waiting: it runs, has ended, or is not known.`
      : `Job ${job} (${request}; ${count(ahead)} ahead of it): ${why.join("; ")}.`,
    wait !== null &&
      make(
        "span",
        {},
        ` Renting for it would cost up to ${wait.cost.toFixed(2)}, so it waits until `,
        time(wait.until),
        " at the latest.",
      ),
    batch_system_reason !== null && ` The batch system says: ${batch_system_reason}.`,
    expected_start !== null &&
      make("span", {}, " Without new drones it expects a start at ", time(expected_start), "."),
  );
};

/** @type {(plan: Plan) => void} */
export const showDecisions = ({ decisions }) =>
  show(
    "#decisions",
    decisions.length === 0 && make("li", { class: "empty" }, "None yet."),
    ...decisions.map(({ at, level, message }) => make("li", { class: LEVEL_TONES[level] ?? "" }, time(at), message)),
  );

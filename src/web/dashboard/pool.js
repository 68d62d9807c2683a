// The pool at a glance: its figures and their past, its sites, and its last decisions.

/** @import {Group, Levels, Load, Plan, Sample, Site, Status} from "./api.d.ts" */
/** @import {Answer} from "./answers.js" */
/** @import {Series} from "./chart.js" */
import { ask, OFTEN_MS, SELDOM_MS } from "./answers.js";
import { showChart } from "./chart.js";
import { session, wordsOf } from "./client.js";
import { costFigures } from "./costs.js";
import { make, show } from "./dom.js";
import { amount, count, message, percent, sum, time } from "./format.js";
import { jobsFigure, showExplanation, showWaiting } from "./jobs.js";
import { chosenOf } from "./view.js";
import { answered, bar, button, choices, figure, link, note, shortened, STATE_TONES, tag } from "./widgets.js";

const SPANS = { hour: "Hour", day: "Day", week: "Week", month: "Month" };
/** A younger pool's chart still spans this long. */
const SHORTEST_CHART_MS = 20_000;

/** @type {Record<string, string>} */
const HEALTH_TONES = { ok: "good", degraded: "warn", paused: "warn", failing: "bad", unreadable: "bad" };
/** @type {Record<string, string>} */
const LEVEL_TONES = { warning: "warn", error: "bad" };

/** @type {(status: Status) => void} */
export const showPool = (status) => {
  const plan = /** @type {typeof ask<Plan>} */ (ask)("plan");
  showFigures(status, plan);
  showTimeline(status);
  show(
    "#sites",
    answered(
      ask("sites"),
      (/** @type {{sites: Site[]}} */ { sites }) =>
        sites.length === 0 ? note("No site is configured.") : make(
          "ul",
          {},
          sites.map((site) => siteItem(site, status)),
        ),
    ),
  );
  showExplanation();
  showWaiting(plan);
  show(
    "#decisions",
    answered(
      plan,
      ({ decisions }) =>
        decisions.length === 0 ? note("None yet.") : shortened("decisions", decisions, 6, (shown) =>
          make(
            "ol",
            {},
            shown.map(({ at, level, message: text }) =>
              make("li", { class: LEVEL_TONES[level] ?? "" }, time(at), make("span", {}, message(text)))
            ),
          )),
    ),
  );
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

/** @type {(load: Load) => Element} */
const coresFigure = ({ supply_cores, coming_cores, demand_cores }) =>
  figure(
    "Cores in service",
    count(supply_cores),
    bar(
      [{ tone: "good", size: supply_cores }, { tone: "coming", size: coming_cores }],
      Math.max(demand_cores, supply_cores + coming_cores),
    ),
    `${count(demand_cores)} wanted, ${count(coming_cores)} on their way`,
  );

/** @type {(status: Status, plan: Answer<Plan>) => void} */
const showFigures = (status, { value: plan, error }) => {
  const load = plan?.waiting ? plan : null;
  const why = plan ? "no fresh read of the batch system" : error ? wordsOf(error) : "loading…";
  /** @type {(title: string) => Element} */
  const unknownFigure = (title) => figure(title, plan || error ? "unknown" : "…", bar([], 1), why);
  const states = byState(status.summary);
  const drones = sum(states.map((part) => part.size));
  const allocation = load?.allocation ?? null;
  const inService = states.find((part) => part.state === "available")?.size ?? 0;
  show(
    "#figures",
    load ? coresFigure(load) : unknownFigure("Cores in service"),
    figure(
      "Drones",
      count(drones),
      bar(states, drones),
      `${count(inService)} available${allocation === null ? "" : `, ${percent(allocation, 1)} allocated`}`,
    ),
    load ? jobsFigure(load) : unknownFigure("Waiting jobs"),
    costFigures.hour(status),
    costFigures.month(status),
  );
};

/**
 * Each sample holds until the next begins, unless no manager acted in between.
 * @type {(samples: Sample[]) => {at: number, levels: Levels?}[]}
 */
const pointsOf = (samples) =>
  samples.flatMap((sample, place) => {
    const [at, until] = [sample.at, sample.until].map(Date.parse);
    const end = [{ at: until, levels: sample }, { at: until + 1, levels: null }];
    return [{ at, levels: sample }, ...samples[place + 1]?.at === sample.until ? [] : end];
  });

/** @type {(status: Status) => void} */
const showTimeline = (status) => {
  const span = chosenOf("span", SPANS, "day");
  show("#spans", choices("span", SPANS, span));
  const answer = /** @type {typeof ask<{samples: Sample[]}>} */ (ask)(
    "timeline",
    { span },
    span === "week" || span === "month" ? SELDOM_MS : OFTEN_MS,
  );
  show("#timeline-note", answer.error !== undefined && answered(answer, () => null));
  const points = pointsOf(answer.value?.samples ?? []);
  const times = points.map((point) => point.at);
  const to = times.at(-1) ?? Date.parse(status.now);
  const axis = { times, from: Math.min(times[0] ?? to, to - SHORTEST_CHART_MS), to };
  /** @type {(label: string, tone: string, key: keyof Levels) => Series} */
  const steps = (label, tone, key) => ({
    label,
    tone,
    kind: "steps",
    values: points.map((point) => point.levels?.[key] ?? null),
  });
  /** @type {Series[]} */
  const budget = status.budget.per_hour === null
    ? []
    : [{ label: "Budget", tone: "bad", kind: "guide", values: times.map(() => status.budget.per_hour) }];
  const cores = [steps("In service", "good", "supply_cores"), steps("Wanted", "wanted", "demand_cores")];
  showChart("#cores-chart", { ...axis, write: count, series: cores });
  showChart("#drones-chart", { ...axis, write: count, series: [steps("Drones", "coming", "drones")] });
  showChart("#jobs-chart", { ...axis, write: count, series: [steps("Jobs", "wanted", "waiting_jobs")] });
  showChart("#cost-chart", { ...axis, write: amount, series: [steps("Cost", "leaving", "cost_per_hour"), ...budget] });
};

/** @type {(site: Site, status: Status) => Element} */
const siteItem = ({ name, health, refused_at, last_refusal, next_try }, { summary, pauses }) => {
  const groups = summary.filter((group) => group.site === name);
  const states = byState(groups);
  const order = pauses.some((pause) => (pause.site ?? name) === name) ? "Unpause" : "Pause";
  // Only an unpause of all sites ends a wind-down.
  const mayOrder = session.mayOrder && !pauses.some((pause) => pause.winding_down);
  const cost = groups.some((group) => group.unpriced > 0)
    ? "price unknown"
    : `${amount(sum(groups.map((group) => group.cost_per_hour)))}/h`;
  return make(
    "li",
    { "data-key": name },
    make(
      "div",
      { class: "tools" },
      make("strong", {}, link(name, { tab: "drones", site: name, page: null, older: null })),
      tag(HEALTH_TONES[health] ?? "warn", health),
      make("small", {}, `${count(sum(groups.map((group) => group.cores)))} cores · ${cost}`),
      mayOrder && button(order, order.toLowerCase(), name, { "aria-label": `${order} ${name}` }),
    ),
    bar(states, sum(states.map((part) => part.size))),
    make(
      "small",
      {},
      states.length === 0 && "no drones",
      states.map(({ state, tone, size }) => [make("span", { class: `key ${tone}` }, `${count(size)} ${state}`), " "]),
    ),
    refused_at && make("p", {}, make("small", {}, "Refused at ", time(refused_at), ": ", message(last_refusal ?? ""))),
    next_try && make("p", {}, make("small", {}, "Next try at ", time(next_try))),
  );
};

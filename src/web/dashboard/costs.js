// The pool's cost against its budgets, as figures.

/** @import {Status} from "./api.d.ts" */
import { make } from "./dom.js";
import { amount, DAY_MS, moment, sum } from "./format.js";
import { bar, budgetBar, figure } from "./widgets.js";

/** @type {(status: Status) => number} */
export const todayOf = ({ now }) => Math.floor(Date.parse(now) / DAY_MS) * DAY_MS;

/**
 * The first instants of the month that lies `months` after this one, and of the month after that.
 * @type {(status: Status, months?: number) => number[]}
 */
export const monthOf = ({ now }, months = 0) =>
  [0, 1].map((next) => Date.UTC(new Date(now).getUTCFullYear(), new Date(now).getUTCMonth() + months + next));

/**
 * What each day may cost, if the month's budget is to last.
 * @type {(status: Status) => number?}
 */
export const dailyShare = (status) => {
  const [start, end] = monthOf(status);
  return status.budget.per_month === null ? null : status.budget.per_month * DAY_MS / (end - start);
};

/**
 * Why a sum since `start` is less than the truth, if it is.
 * @type {(status: Status, start: number) => string?}
 */
export const whatIsLacking = ({ summary, alarms, counted_since }, start) => {
  if (summary.some((group) => group.unpriced > 0) || alarms.some((alarm) => alarm.kind === "unpriced")) {
    return "some drones' prices are not known";
  }
  return counted_since !== null && Date.parse(counted_since) > start ? `counted since ${moment(counted_since)}` : null;
};

/** @type {(title: string, spent: number, budget: number?, against: string, lacking: string?) => Element} */
const spending = (title, spent, budget, against, lacking) =>
  figure(
    title,
    [lacking && make("small", {}, "at least "), amount(spent)],
    budget === null ? bar([], 1) : budgetBar(spent, budget),
    [budget === null ? "no budget is set" : `${against} ${amount(budget)}`, ...lacking ? [lacking] : []].join("; "),
  );

/** @type {Record<"hour" | "today" | "month" | "forecast", (status: Status) => Element>} */
export const costFigures = {
  hour: (status) =>
    spending(
      "Cost per hour",
      sum(status.summary.map((group) => group.cost_per_hour)),
      status.budget.per_hour,
      "of a budget of",
      whatIsLacking(status, Infinity),
    ),
  today: (status) =>
    spending(
      "Today",
      status.cost.today,
      dailyShare(status),
      "a day's share of the budget is",
      whatIsLacking(status, todayOf(status)),
    ),
  month: (status) =>
    spending(
      "This month",
      status.cost.this_month,
      status.budget.per_month,
      "of a budget of",
      whatIsLacking(status, monthOf(status)[0]),
    ),
  forecast: (status) =>
    spending(
      "Forecast for the month",
      status.cost.forecast,
      status.budget.per_month,
      "against a budget of",
      whatIsLacking(status, monthOf(status)[0]),
    ),
};

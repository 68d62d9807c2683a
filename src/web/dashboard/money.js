// What the drones have cost, who has caused that, and how much of it no job has used.

/** @import {Bill, BillRow, Status} from "./api.d.ts" */
/** @import {Series} from "./chart.js" */
/** @import {Child} from "./dom.js" */
import { ask, pathOf, SELDOM_MS } from "./answers.js";
import { showChart } from "./chart.js";
import { call } from "./client.js";
import { costFigures, dailyShare, monthOf, todayOf, whatIsLacking } from "./costs.js";
import { make, show } from "./dom.js";
import { amount, DAY_MS, percent, sum } from "./format.js";
import { chosenOf } from "./view.js";
import { answered, bar, budgetBar, choices, note, shortened, table } from "./widgets.js";

const DAYS_SHOWN = 31;
const PERIODS = { today: "Today", week: "Last 7 days", month: "This month", before: "Last month" };
const PAYERS = { account: "By account", user: "By user" };

/** @type {(at: number) => string} */
const dateOf = (at) => new Date(at).toISOString().slice(0, 10);

/** @type {(status: Status) => {per: string, by: string, since: string, until: string}} */
const billQuery = (status) => {
  const today = todayOf(status);
  /** @type {Record<string, number[]>} */
  const days = {
    today: [today, today + DAY_MS],
    week: [today - 6 * DAY_MS, today + DAY_MS],
    month: monthOf(status),
    before: monthOf(status, -1),
  };
  const period = chosenOf("period", PERIODS, "month");
  const [since, until] = days[period].map(dateOf);
  return {
    per: chosenOf("per", PAYERS, "account"),
    by: { today: "day", week: "all" }[period] ?? "month",
    since,
    until,
  };
};

/** @type {(status: Status) => void} */
export const showMoney = (status) => {
  show("#costs", Object.values(costFigures).map((draw) => draw(status)));
  showCharts(status);
  const [query, period] = [billQuery(status), chosenOf("period", PERIODS, "month")];
  show("#periods", choices("period", PERIODS, period));
  show("#payers", choices("per", PAYERS, query.per));
  const bill = /** @type {typeof ask<Bill>} */ (ask)("history", query, SELDOM_MS);
  show(
    "#bill",
    answered(
      bill,
      (value) => billTable(value, query.per, period === "month" && query.per === "account" ? status.accounts : []),
    ),
  );
  const lacking = whatIsLacking(status, Date.parse(query.since));
  show("#bill-note", lacking && `The true cost may be higher: ${lacking}.`);
  show("#unused", answered(bill, unused));
};

/** @type {(status: Status) => void} */
const showCharts = (status) => {
  const [today, now, [start, end]] = [todayOf(status), Date.parse(status.now), monthOf(status)];
  const days = Array.from({ length: DAYS_SHOWN }, (_, place) => today - (DAYS_SHOWN - 1 - place) * DAY_MS);
  const answer = /** @type {typeof ask<Bill>} */ (ask)(
    "history",
    { per: "account", by: "day", since: dateOf(days[0]) },
    SELDOM_MS,
  );
  show("#days-note", answer.error !== undefined && answered(answer, () => null));
  const byDay = Object.groupBy(answer.value?.usage ?? [], (row) => row.period);
  /** @type {(day: number) => number} */
  const costOn = (day) => day === today ? status.cost.today : sum(byDay[dateOf(day)]?.map((row) => row.cost) ?? []);
  // The days before the first that has a bill may be those before the registry was made.
  /** @type {(day: number) => boolean} */
  const isKnown = (day) => day === today || dateOf(day) >= (answer.value?.usage[0]?.period ?? dateOf(today));
  /** @type {(label: string, level: number?, times: number[]) => Series[]} */
  const limit = (label, level, times) =>
    level === null ? [] : [{ label, tone: "bad", kind: "guide", values: times.map(() => level) }];
  const look = { write: amount, isByDay: true };

  /** @type {Series} */
  const daily = {
    label: "Cost",
    tone: "leaving",
    kind: "bars",
    values: days.map((day) => isKnown(day) ? costOn(day) : null),
  };
  showChart("#days-chart", {
    ...look,
    times: days,
    from: days[0] - DAY_MS / 2,
    to: today + DAY_MS / 2,
    series: [daily, ...limit("A day's share of the budget", dailyShare(status), days)],
  });

  // The line is worked out backwards from the month's figure, which an operator may have corrected.
  const past = days.filter((day) => day >= start);
  const spent = past.map((day, place) =>
    isKnown(day) ? Math.max(0, status.cost.this_month - sum(past.slice(place).map(costOn))) : null
  );
  const times = [...past, now, end];
  /** @type {Series[]} */
  const series = [
    { label: "Spent", tone: "leaving", kind: "line", values: [...spent, status.cost.this_month, null] },
    {
      label: "Forecast",
      tone: "leaving",
      kind: "guide",
      values: [...past.map(() => null), status.cost.this_month, status.cost.forecast],
    },
    ...limit("Budget", status.budget.per_month, times),
  ];
  showChart("#month-chart", { ...look, times, from: start, to: end, series });
};

/**
 * `null` in the row of what no job has caused.
 * @type {(row: BillRow) => string?}
 */
const payerOf = (row) => row.account ?? row.user ?? null;

/** @type {(bill: Bill, per: string, caps: Status["accounts"]) => Child} */
const billTable = ({ usage, total }, per, caps) => {
  if (usage.length === 0) return note("No drone has run in this period.");
  /** @type {(name: Child, amounts: Bill["total"], cap?: Status["accounts"][number]) => {cells: Child[]}} */
  const row = (name, { cost, core_hours, used_core_hours }, cap) => ({
    cells: [
      name,
      amount(cost),
      ...caps.length > 0 ? [cap && [amount(cap.cap), budgetBar(cap.this_month, cap.cap)]] : [],
      amount(core_hours),
      percent(used_core_hours, core_hours),
    ],
  });
  /** @type {import("./widgets.js").Column[]} */
  const columns = [[per === "user" ? "User" : "Account", "name"], ["Cost", "number"], ["Cap", "number"], [
    "Core-hours paid",
    "number",
  ], ["Used", "number"]];
  return shortened(
    "bill",
    usage,
    12,
    (shown) =>
      table(columns.filter(([title]) => title !== "Cap" || caps.length > 0), [
        ...shown.map((it) =>
          row((payerOf(it) ?? "(no job)") || `(no ${per})`, it, caps.find((cap) => cap.account === it.account))
        ),
        row(make("strong", {}, "Total"), total),
      ], ""),
  );
};

/** @type {(bill: Bill) => Child} */
const unused = ({ usage, total }) => {
  if (total.core_hours === 0) return note("Nothing was paid for in this period.");
  const noJob = usage.filter((row) => payerOf(row) === null);
  const [idleHours, idleCost] = [sum(noJob.map((row) => row.core_hours)), sum(noJob.map((row) => row.cost))];
  const usedCost = sum(usage.map((row) => row.cost * row.used_core_hours / (row.core_hours || 1)));
  const parts = [
    { tone: "good", title: "Used by jobs", size: total.used_core_hours, cost: usedCost },
    {
      tone: "wanted",
      title: "Boot, idle time and empty cores around jobs",
      size: total.core_hours - total.used_core_hours - idleHours,
      cost: total.cost - usedCost - idleCost,
    },
    { tone: "bad", title: "Drones that no job had asked for, or kept longer", size: idleHours, cost: idleCost },
  ];
  return [
    make(
      "p",
      { class: "lead" },
      make("strong", {}, percent(total.core_hours - total.used_core_hours, total.core_hours)),
      ` of ${amount(total.core_hours)} core-hours, at a cost of about ${amount(total.cost - usedCost)}`,
    ),
    bar(parts, total.core_hours),
    table(
      [["", "text"], ["Core-hours", "number"], ["Cost", "number"]],
      parts.map(({ tone, title, size, cost }) => ({
        cells: [[make("span", { class: `key ${tone}` }), title], amount(Math.max(0, size)), amount(Math.max(0, cost))],
      })),
      "",
    ),
  ];
};

/**
 * Saves the bill that is shown. A plain link could not carry the token.
 * @type {(status: Status) => Promise<void>}
 */
export const downloadBill = async (status) => {
  const query = billQuery(status);
  const reply = await call(pathOf("bill.csv", query), { patienceMs: 4 * SELDOM_MS });
  const href = URL.createObjectURL(await reply.blob());
  Object.assign(document.createElement("a"), { href, download: `${status.name}-${query.per}-${query.since}.csv` })
    .click();
  setTimeout(() => URL.revokeObjectURL(href), SELDOM_MS);
};

// Draws values over time, with uPlot.

// @ts-types="./uplot/uPlot.d.cts"
import uPlot from "./uplot/uPlot.esm.js";
import { find } from "./dom.js";
import { DAY_MS, moment } from "./format.js";

/**
 * `tone` names a colour of the style sheet. `steps` hold each value until the next, and a `guide` is a dashed line.
 * A null value is not known, and leaves a gap.
 * @typedef {{label: string, tone: string, kind: "steps" | "line" | "bars" | "guide", values: (number | null)[]}} Series
 */
/**
 * The times are in milliseconds. A chart `isByDay` if they stand for the days of UTC, by which money is counted.
 * @typedef {{times: number[], from: number, to: number, series: Series[], write: (value: number) => string, isByDay?: boolean}} Chart
 */

const WHOLE_NUMBERS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((it) => it * 10 ** power)).flat();

/** @type {Map<string, {plot: uPlot, look: string, data: string}>} */
const plots = new Map();

/** @type {(at: number, timeZone?: string) => string} */
const day = (at, timeZone) => new Date(at).toLocaleDateString([], { month: "short", day: "numeric", timeZone });

/** @type {(at: number, stepMs: number) => string} */
const tick = (at, stepMs) =>
  stepMs >= DAY_MS || new Date(at).setHours(0, 0, 0, 0) === at
    ? day(at)
    : new Date(at).toLocaleTimeString([], { hourCycle: "h23", timeStyle: stepMs < 60_000 ? "medium" : "short" });

/**
 * A canvas cannot read the style sheet, so the chart's own element resolves each colour.
 * @type {(element: HTMLElement, tone: string, opacity?: number) => string}
 */
const colour = (element, tone, opacity = 100) => {
  element.style.outlineColor = `color-mix(in srgb, var(--${tone}) ${opacity}%, transparent)`;
  return getComputedStyle(element).outlineColor;
};

/** @type {(element: HTMLElement, chart: Chart) => uPlot.Options} */
const optionsFor = (element, { series, write, isByDay }) => {
  const axis = {
    stroke: colour(element, "faint"),
    ticks: { show: false },
    grid: { stroke: colour(element, "line"), width: 1 },
  };
  const isWhole = write(1) === "1";
  return {
    width: element.clientWidth,
    height: isByDay ? 200 : 115,
    ms: 1,
    padding: [8, 20, 0, 0],
    tzDate: isByDay ? (at) => uPlot.tzDate(new Date(at), "Etc/UTC") : undefined,
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_plot, _least, most) => [0, 1.08 * (most || 1)] } },
    axes: [
      {
        ...axis,
        grid: { show: false },
        size: 26,
        space: 72,
        incrs: isByDay ? [1, 2, 4, 7, 14].map((days) => days * DAY_MS) : undefined,
        values: (_plot, times, _axis, _space, stepMs) => times.map((at) => isByDay ? day(at, "UTC") : tick(at, stepMs)),
      },
      {
        ...axis,
        incrs: isWhole ? WHOLE_NUMBERS : undefined,
        size: (_plot, labels) => 16 + 7 * Math.max(2, ...(labels ?? []).map((label) => label.length)),
        values: (_plot, values) => values.map((value) => value.toLocaleString([], { maximumSignificantDigits: 4 })),
      },
    ],
    series: [
      { label: "", value: (_plot, at) => at === null ? "" : isByDay ? day(at, "UTC") : moment(at) },
      ...series.map(({ label, tone, kind }, place) => ({
        label,
        stroke: colour(element, tone),
        fill: kind !== "guide" && place === 0 ? colour(element, tone, kind === "bars" ? 55 : 16) : undefined,
        width: 1.5,
        dash: kind === "guide" ? [6, 4] : undefined,
        points: { show: false },
        paths:
          { steps: uPlot.paths.stepped?.({ align: 1 }), bars: uPlot.paths.bars?.({ size: [0.7] }) }[String(kind)] ??
            uPlot.paths.linear?.(),
        /** @type {uPlot.Series.Value} */
        value: (_plot, value, _series, index) => index === null ? "" : value === null ? "–" : write(value),
      })),
    ],
  };
};

/** @type {(chart: Chart) => string} */
const inWords = ({ series, write }) =>
  series.map(({ label, values }) => {
    const known = values.filter((value) => value !== null);
    return `${label}: ${known.length > 0 ? `at most ${write(Math.max(...known))}` : "not known"}`;
  }).join("; ");

/** @type {(selector: string, chart: Chart) => void} */
export const showChart = (selector, chart) => {
  const element = find(selector, HTMLElement);
  const look = JSON.stringify([element.clientWidth, colour(element, "line"), chart.series.map((it) => it.label)]);
  const data = JSON.stringify(chart);
  const old = plots.get(selector);
  if (old?.look === look && old.data === data) return;
  if (old?.look !== look) old?.plot.destroy();
  const plot = old?.look === look ? old.plot : new uPlot(optionsFor(element, chart), [[]], element);
  plot.batch(() => {
    plot.setData([chart.times, ...chart.series.map((it) => it.values)], false);
    plot.setScale("x", { min: chart.from, max: chart.to });
  });
  Object.assign(element, { role: "img", ariaLabel: inWords(chart) });
  plots.set(selector, { plot, look, data });
};

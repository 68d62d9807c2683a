// Demand against supply over time.

/** @import {Sample} from "./client.js" */
import { clock, count, find, make, show } from "./dom.js";

const HEIGHT = 230;
const MARGIN = { left: 48, right: 4, top: 8, bottom: 22 };
const GRID_LINES = 4;

/**
 * The least round step of which four reach `highest`.
 * @type {(highest: number) => number}
 */
const stepFor = (highest) => {
  const least = Math.max(1, highest / GRID_LINES);
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 3, 4, 5, 6, 8].map((factor) => factor * power).find((step) => step >= least) ?? 10 * power;
};

/** @type {(samples: Sample[], now: string) => void} */
export const showChart = (samples, now) => {
  const width = find("#chart", HTMLElement).clientWidth;
  const end = Date.parse(now);
  const start = Math.min(Date.parse(samples[0]?.at ?? now), end - 20_000);
  const step = stepFor(Math.max(...samples.map((sample) => Math.max(sample.demand_cores, sample.supply_cores)), 0));

  /** @type {(at: number) => number} */
  const x = (at) => MARGIN.left + (at - start) / (end - start) * (width - MARGIN.left - MARGIN.right);
  /** @type {(cores: number) => number} */
  const y = (cores) => MARGIN.top + (1 - cores / step / GRID_LINES) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  /** @type {(key: "demand_cores" | "supply_cores") => string} */
  const stairs = (key) =>
    `M${x(Date.parse(samples[0]?.at ?? now))} ${y(0)}` +
    samples.map((sample) => `H${x(Date.parse(sample.at))}V${y(sample[key])}`).join("") + `H${x(end)}`;

  const grid = Array.from({ length: GRID_LINES + 1 }, (_, line) => line * step).flatMap((cores) => [
    make("line", { x1: x(start), x2: x(end), y1: y(cores), y2: y(cores) }),
    make("text", { x: MARGIN.left - 8, y: y(cores) + 4, "text-anchor": "end" }, count(cores)),
  ]);
  const times = ["start", "middle", "end"].map((anchor, place) => {
    const at = start + (end - start) * place / 2;
    return make("text", { x: x(at), y: HEIGHT - 4, "text-anchor": anchor }, clock(at));
  });
  const label = `Cores wanted and in service since ${clock(start)}, on a scale up to ${step * GRID_LINES}`;
  show(
    "#chart",
    make(
      "svg",
      { width: "100%", height: HEIGHT, role: "img", "aria-label": label },
      ...grid,
      ...times,
      make("path", { class: "supply area", d: `${stairs("supply_cores")}V${y(0)}Z` }),
      make("path", { class: "supply", d: stairs("supply_cores") }),
      make("path", { class: "demand", d: stairs("demand_cores") }),
    ),
  );
};

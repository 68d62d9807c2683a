// Numbers and times, as the reader's browser writes them. Every time is in the browser's zone.

/** @import {Child} from "./dom.js" */
import { make } from "./dom.js";

export const DAY_MS = 86_400_000;

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((all, value) => all + value, 0);

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString();

/** @type {(value: number) => string} */
export const amount = (value) => value.toLocaleString([], { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => whole > 0 ? `${Math.round(100 * part / whole)}%` : "–";

/** @type {(at: string | number) => string} */
export const moment = (at) => {
  const [day, today] = [new Date(at), new Date()].map((date) => date.toLocaleDateString([], { dateStyle: "medium" }));
  const clock = new Date(at).toLocaleTimeString([], { hourCycle: "h23" });
  return day === today ? clock : `${day} ${clock}`;
};

/** @type {(at: string) => Element} */
export const time = (at) => make("time", { datetime: at }, moment(at));

/**
 * A message of the manager's, whose times are written in UTC.
 * @type {(text: string) => Child}
 */
export const message = (text) =>
  text.split(/(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z)/).map((part, place) => place % 2 ? time(part) : part);

/** @type {(millis: number) => string} */
export const duration = (millis) => {
  const seconds = Math.max(0, millis) / 1000;
  if (seconds < 120) return `${Math.floor(seconds)}\u00a0s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}\u00a0min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)}\u00a0h` : `${Math.floor(seconds / 86400)}\u00a0d`;
};

/** @type {(from: string, to: string) => string} */
export const between = (from, to) => duration(Date.parse(to) - Date.parse(from));

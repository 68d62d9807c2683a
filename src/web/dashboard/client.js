// Calls the API. The types are the parts of /openapi.json that the page uses.

/** @typedef {{site: string, state: string, count: number, cores: number, cost_per_hour: number}} Group */
/** @typedef {{site: string?, by: string, since: string, winding_down: boolean}} Pause */
/** @typedef {{name: string, now: string, summary: Group[], pauses: Pause[], alarms: {kind: string, message: string}[]}} Status */
/** @typedef {{name: string, health: string, last_refusal: string?, refused_at: string?, next_try: string?}} Site */
/** @typedef {{at: string, demand_cores: number, supply_cores: number}} Sample */
/** @typedef {{batch_system_reason: string?, expected_start: string?}} SchedulerView */
/** @typedef {{count: number, first_job: string, request: string, code: string, reason: string} & SchedulerView} Waiting */
/**
 * @typedef {object} Plan
 * @property {number} demand_cores
 * @property {number} supply_cores
 * @property {number} coming_cores
 * @property {number?} allocation
 * @property {number} cost_per_hour
 * @property {number} spent_this_month
 * @property {{per_hour: number?, per_month: number?}} budget
 * @property {Waiting[]} waiting
 * @property {{at: string, level: string, message: string}[]} decisions
 */
/**
 * @typedef {object} Drone
 * @property {string} id
 * @property {string} site
 * @property {string?} machine_type
 * @property {string} state
 * @property {string} reason
 * @property {string} since
 * @property {string} node
 * @property {string?} remote_id
 * @property {string?} address
 * @property {number} cores
 * @property {boolean} idle
 * @property {boolean} frozen
 * @property {boolean} ordered
 */
/** @typedef {{drones: Drone[], total: number, next: string?}} Drones */
/** @typedef {{drone: Drone, core_hours: number, cost: number, steps: {at: string, state: string, reason: string}[]}} Story */
/** @typedef {{job: string, request: string?, ahead: number, reasons: {count: number, reason: string}[], wait: {until: string, cost: number}?} & SchedulerView} Explanation */

const PATIENCE_MS = 10_000;

export class Unauthorised extends Error {}

export const token = {
  /** @returns {string | null} */
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/**
 * With a body it is an order.
 * @template Reply
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Reply>}
 */
export async function call(path, body) {
  if (!/^[!-~]+$/.test(token.get() ?? "")) throw new Unauthorised();
  const reply = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${token.get()}` },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (reply.status === 401) throw new Unauthorised();
  const json = await reply.json();
  if (!reply.ok) throw new Error(json.error);
  return json;
}

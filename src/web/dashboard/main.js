// Keeps the page current, and turns clicks into orders.

/** @import {Drones, Plan, Sample, Site, Status} from "./client.js" */
import { showChart } from "./chart.js";
import { call, token, Unauthorised } from "./client.js";
import { find, show } from "./dom.js";
import { cursors, dronesPath, showDrones, showStory } from "./drones.js";
import * as panels from "./panels.js";

const REFRESH_MS = 1500;
const NOTICE_MS = 6000;

/** Only the latest refresh may draw, or an old answer could cover a new one. */
let latestRefresh = 0;
let nextRefresh = 0;
let noticeEnd = 0;

/** @returns {Promise<void>} */
async function refresh() {
  clearTimeout(nextRefresh);
  const mine = ++latestRefresh;
  try {
    /** @type {[Status, Plan, {sites: Site[]}, {samples: Sample[]}, Drones]} */
    const [status, plan, { sites }, { samples }, drones] = await Promise.all(
      [call("status"), call("plan"), call("sites"), call("timeline"), call(dronesPath())],
    );
    if (mine !== latestRefresh) return;
    setSignedIn(true);
    panels.showHeader(status);
    panels.showFigures(status, plan);
    panels.showSites(sites, status);
    panels.showWaiting(plan);
    panels.showDecisions(plan);
    showChart(samples, status.now);
    showDrones(drones, sites, status.now);
  } catch (error) {
    if (mine !== latestRefresh) return;
    if (error instanceof Unauthorised) return setSignedIn(false);
    show("#outage", panels.banner("bad", "No news from the manager", wordsOf(error)));
  }
  if (!document.hidden) nextRefresh = setTimeout(refresh, REFRESH_MS);
}

/** @type {(error: unknown) => string} */
const wordsOf = (error) => error instanceof Error ? error.message : String(error);

/** @type {(isIn: boolean) => void} */
const setSignedIn = (isIn) => {
  find("main", HTMLElement).hidden = !isIn;
  find("#sign-in", HTMLElement).hidden = isIn;
  show("#outage");
  if (isIn) return;
  show("#controls");
  show("#refusal", token.get() !== null && "That token is wrong.");
  token.forget();
  find("#token", HTMLElement).focus();
};

/** @type {(words: string) => void} */
const notify = (words) => {
  show("#notice", words);
  clearTimeout(noticeEnd);
  noticeEnd = setTimeout(() => show("#notice"), NOTICE_MS);
};

/** @type {(verb: string, object: string, consequence: string, mayForce?: boolean) => Promise<boolean>} */
const confirmed = (verb, object, consequence, mayForce = false) => {
  const dialog = find("#confirm", HTMLDialogElement);
  show("#question", `${verb} ${object}?`);
  show("#consequence", consequence);
  show("#yes", verb);
  find("#forcing", HTMLElement).hidden = !mayForce;
  find("#force", HTMLInputElement).checked = false;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true })
  );
};

/** @type {(id: string, force: boolean) => Promise<void>} */
const drain = async (id, force) => {
  await call(`drones/${encodeURIComponent(id)}/drain`, { force });
  notify(`${force ? "Ending" : "Draining"} ${id}.`);
};

/** @type {(order: string, site: string, outcome: string) => Promise<void>} */
const setPause = async (order, site, outcome) => {
  await call(order, { site: site || null });
  notify(outcome);
};

/**
 * By the `data-action` of a button. Each gets its `data-subject`.
 * @type {Record<string, (subject: string) => unknown>}
 */
const ACTIONS = {
  drain: async (id) =>
    await confirmed(
      "Drain",
      id,
      "It takes no new jobs, and ends once its jobs have. It is replaced if it is still needed.",
      true,
    ) &&
    drain(id, find("#force", HTMLInputElement).checked),
  force: async (id) =>
    await confirmed("End", id, "It ends now. Any job that still runs on it is killed.") && drain(id, true),
  pause: async (site) =>
    await confirmed(
      "Pause",
      site || "all sites",
      "Nothing is launched there until you unpause. The drones go on working.",
    ) &&
    setPause("pause", site, "Launches are paused."),
  unpause: async (site) =>
    await confirmed(
      "Unpause",
      site || "all sites",
      "Launches go on. Any frozen drone there is taken for lost, and is ended.",
    ) &&
    setPause("unpause", site, "Launches go on."),
  story: async (id) => showStory(await call(`drones/${encodeURIComponent(id)}`)),
  explain: async (job) => panels.showExplanation(await call(`jobs/${encodeURIComponent(job)}`)),
  next: (cursor) => cursor && cursors.at(-1) !== cursor && cursors.push(cursor),
  previous: () => cursors.pop(),
  leave: token.forget,
};

/** @type {(action: string, subject: string) => Promise<void>} */
const act = async (action, subject) => {
  try {
    await ACTIONS[action](subject);
  } catch (error) {
    notify(`That failed: ${wordsOf(error)}.`);
  }
  await refresh();
};

/** @type {(selector: string, submit: () => void) => void} */
const onSubmit = (selector, submit) =>
  find(selector, HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });

/** A link's token stays out of the address bar and the browser's history. */
const start = () => {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    token.set(linked);
    history.replaceState(null, "", location.pathname);
  }
  refresh();
};

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.action) act(target.dataset.action, target.dataset.subject ?? "");
});
find("#filter", HTMLFormElement).addEventListener("input", () => {
  cursors.length = 0;
  refresh();
});
onSubmit("#filter", refresh);
onSubmit("#explain", () => act("explain", find("#job", HTMLInputElement).value.trim()));
onSubmit("#sign-in", () => {
  const field = find("#token", HTMLInputElement);
  token.set(field.value.trim());
  field.value = "";
  refresh();
});
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", start);
start();

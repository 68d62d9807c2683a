// The waiting jobs: all of them in groups, and why one of them waits.

/** @import {Answer} from "./answers.js" */
/** @import {Explanation, Load, Plan, Waiting} from "./api.d.ts" */
/** @import {Child} from "./dom.js" */
import { ask } from "./answers.js";
import { make, show } from "./dom.js";
import { amount, count, message, sum, time } from "./format.js";
import { chosen } from "./view.js";
import { answered, bar, figure, link, note, shortened, table } from "./widgets.js";

/** @type {Record<string, string>} */
const WAIT_TONES = { free_capacity: "good", drones_coming: "coming", launching: "coming", no_fit: "bad" };

/** @type {(jobs: Waiting) => string} */
const toneOf = (jobs) => WAIT_TONES[jobs.code] ?? "warn";

/**
 * Only queue demand judges every job.
 * @type {(load: Load) => boolean}
 */
const isJudged = ({ waiting, waiting_jobs }) => sum(waiting.map((jobs) => jobs.count)) === waiting_jobs;

/** @type {(load: Load) => Element} */
export const jobsFigure = (load) => {
  const parts = ["good", "coming", "warn", "bad"].map((tone) => ({
    tone,
    size: sum(load.waiting.map((jobs) => toneOf(jobs) === tone ? jobs.count : 0)),
  }));
  const stuck = sum(parts.slice(2).map((part) => part.size));
  const detail = isJudged(load) ? `${count(stuck)} with no drone coming` : "in the whole queue";
  return figure("Waiting jobs", count(load.waiting_jobs), bar(parts, load.waiting_jobs), detail);
};

/** @type {(groups: Waiting[]) => Child} */
const waitingTable = (groups) =>
  table(
    [["Jobs", "number"], ["First", "number"], ["Each asks for", "text"], ["Why they wait", "text"]],
    groups.map((jobs) => ({
      cells: [
        count(jobs.count),
        link(jobs.first_job, { job: jobs.first_job }),
        jobs.request,
        [make("span", { class: `key ${toneOf(jobs)}` }), message(jobs.reason)],
      ],
    })),
    "No job waits.",
  );

/** @type {(answer: Answer<Plan>) => void} */
export const showWaiting = (answer) =>
  show(
    "#waiting",
    answered(answer, (plan) => {
      if (plan.waiting === null) return note("Not known, as there is no fresh read of the batch system.");
      if (!isJudged(plan)) {
        return note(`${count(plan.waiting_jobs)} jobs wait. Only queue demand has a reason for each.`);
      }
      return shortened("waiting", plan.waiting.toSorted((a, b) => b.count - a.count), 6, waitingTable);
    }),
  );

/** @type {(explanation: Explanation) => Child} */
const inWords = ({ job, request, ahead, reasons, wait, batch_system_reason, expected_start }) => {
  if (request === null) return `Job ${job} is not waiting: it runs, has ended, or is not known.`;
  const why = reasons.map((cause) =>
    reasons.length > 1 ? `${count(cause.count)} tasks: ${cause.reason}` : cause.reason
  );
  return [
    message(`Job ${job} (${request}; ${count(ahead)} ahead of it): ${why.join("; ")}.`),
    wait &&
    [` Renting for it would cost up to ${amount(wait.cost)}, so it waits until `, time(wait.until), " at the latest."],
    batch_system_reason && ` The batch system says: ${batch_system_reason}.`,
    expected_start && [" Without new drones it expects a start at ", time(expected_start), "."],
  ];
};

export const showExplanation = () => {
  const job = chosen("job");
  if (!job) return show("#explanation");
  const id = job.trim().replace(/^#\s*/, "");
  show(
    "#explanation",
    /^\d[\w.+[\],%:-]*$/.test(id)
      ? answered(ask(`jobs/${encodeURIComponent(id)}`), (/** @type {Explanation} */ it) => make("p", {}, inWords(it)))
      : make("p", {}, "Type a job's id as the queue shows it, such as 4711 or 4711_3."),
  );
};

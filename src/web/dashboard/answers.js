// Keeps the answers that the page shows current.
//
// Each drawing asks again for all that it shows. An answer is held under its own question, and only
// for as long as that is asked. So no answer can stand under another question, or be left to age.

import { call, Unreachable } from "./client.js";

/**
 * Until the first reply it has neither a value nor an error. It has both only while the manager
 * cannot be reached, of which the page's banner tells.
 * @template Value
 * @typedef {{value?: Value, error?: unknown}} Answer
 */
/**
 * `unreachedAt` is the count of `replies` when the last call failed to reach the manager.
 * @typedef {{answer: Answer<any>, due: number, call: AbortController?, isAsked: boolean, unreachedAt?: number}} Question
 */

/** For what the manager answers from its memory, and for what it must read from its registry. */
export const OFTEN_MS = 1500;
export const SELDOM_MS = 15_000;
/** A slow question rests so many times as long as it took, so that open pages never keep the manager busy. */
const REST = 10;

/** @type {Map<string, Question>} */
const questions = new Map();
/** It gets the event `news` whenever an answer has come. */
export const answers = new EventTarget();

let replies = 0;

/** @type {(path: string, question: Question, everyMs: number) => Promise<void>} */
const refresh = async (path, question, everyMs) => {
  const [began, { signal }] = [performance.now(), question.call = new AbortController()];
  try {
    const reply = await call(path, { signal, patienceMs: Math.max(10_000, 4 * everyMs) });
    [question.answer, question.unreachedAt] = [{ value: await reply.json() }, undefined];
    replies += 1;
  } catch (error) {
    // If other questions are answered while this one fails again, no banner tells that its value is old.
    const isOutage = error instanceof Unreachable && (question.unreachedAt ?? replies) === replies;
    [question.answer, question.unreachedAt] = [{ value: isOutage ? question.answer.value : undefined, error }, replies];
  }
  // What the manager answers from its memory costs it nothing to be asked again.
  const isPatient = !question.answer.error || everyMs > OFTEN_MS;
  const restMs = isPatient ? REST * Math.min(performance.now() - began, everyMs) : 0;
  question.due = performance.now() + Math.max(question.answer.error ? OFTEN_MS : everyMs, restMs);
  question.call = null;
  answers.dispatchEvent(new Event("news"));
};

/**
 * The last answer to a GET of `route`. It is fetched again in the background when that is due.
 * @type {<Value>(route: string, query?: Record<string, string | number | null>, everyMs?: number) => Answer<Value>}
 */
export const ask = (route, query = {}, everyMs = OFTEN_MS) => {
  const path = pathOf(route, query);
  const question = questions.get(path) ?? { answer: {}, due: 0, call: null, isAsked: true };
  questions.set(path, question);
  question.isAsked = true;
  if (!question.call && performance.now() >= question.due) refresh(path, question, everyMs);
  return question.answer;
};

/** @type {(route: string, query: Record<string, string | number | null>) => string} */
export const pathOf = (route, query) =>
  `${route}?${new URLSearchParams(
    Object.entries(query).flatMap(([name, value]) => value ? [[name, String(value)]] : []),
  )}`;

/** Ends a drawing, and drops the answers that it has not asked for. */
export const dropUnasked = () => {
  for (const [path, question] of questions) {
    if (!question.isAsked) {
      question.call?.abort();
      questions.delete(path);
    }
    question.isAsked = false;
  }
};

/** Has the next drawing fetch all answers again. */
export const expireAll = () => questions.forEach((question) => question.due = 0);

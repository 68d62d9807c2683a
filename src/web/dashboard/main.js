// Draws the view that the URL names, again and again, and turns input into changes of the URL or orders.

/** @import {Status} from "./api.d.ts" */
import { answers, ask, dropUnasked, expireAll } from "./answers.js";
import { session, token, Unauthorised, wordsOf } from "./client.js";
import { find, show } from "./dom.js";
import { openOnlyMatch, showDrones, showStory } from "./drones.js";
import { showEvents } from "./events.js";
import { keepingFocus } from "./focus.js";
import { showHeader, showOutage } from "./header.js";
import { downloadBill, showMoney } from "./money.js";
import { give, ORDERS } from "./orders.js";
import { showPool } from "./pool.js";
import { choose, chosen, chosenOf } from "./view.js";
import { choices } from "./widgets.js";

const DRAW_EVERY_MS = 500;
const NOTICE_MS = 6000;

const TABS = { pool: "Pool", drones: "Drones", money: "Money", events: "Alarms and orders" };
/** @type {Record<string, (status: Status) => void>} */
const VIEWS = { pool: showPool, drones: showDrones, money: showMoney, events: showEvents };

/**
 * The last status that has come, and when. It stays through an outage.
 * @type {{status: Status, heard: number}?}
 */
let last = null;
let isSignedOut = false;
let isDrawingDue = false;
let noticeEnd = 0;

const draw = () => {
  if (!isSignedOut) {
    const { value, error } = /** @type {typeof ask<Status>} */ (ask)("status");
    if (value && value !== last?.status) last = { status: value, heard: Date.now() };
    if (error instanceof Unauthorised) {
      signOut(token.get() === null ? "" : last ? "The token is no longer valid." : "That token is wrong.");
    } else showOutage(error, last?.heard ?? null);
  }
  find("main", HTMLElement).hidden = find("#tabs", HTMLElement).hidden = !last;
  if (last) {
    const tab = chosenOf("tab", TABS, "pool");
    for (const name of Object.keys(TABS)) find(`[data-tab=${name}]`, HTMLElement).hidden = name !== tab;
    show("#tabs", choices("tab", TABS, tab));
    showHeader(last.status);
    VIEWS[tab](last.status);
  }
  showStory(last ? chosen("drone") : "");
  dropUnasked();
};

/** Whatever changes together is drawn once. */
const drawSoon = () => {
  if (isDrawingDue || document.hidden) return;
  isDrawingDue = true;
  setTimeout(() => {
    isDrawingDue = false;
    keepingFocus(draw);
  });
};

/** @type {(why: string) => void} */
const signOut = (why) => {
  [last, isSignedOut] = [null, true];
  token.forget();
  showOutage(undefined, null);
  show("#controls");
  show("#refusal", why);
  show(
    "#which-token",
    session.isDemo
      ? "This demo makes up a new token at each start. Open the link that it has printed, or paste the token from that link."
      : "The token in api.token_file, or the one in api.read_token_file",
  );
  find("#sign-in", HTMLElement).hidden = false;
  find("#token", HTMLElement).focus();
};

/** @type {(value: string) => void} */
const signIn = (value) => {
  token.set(value);
  isSignedOut = false;
  find("#sign-in", HTMLElement).hidden = true;
  // No answer that was given to another token may stay.
  dropUnasked();
  drawSoon();
};

/** @type {(words: string) => void} */
const notify = (words) => {
  show("#notice", words);
  clearTimeout(noticeEnd);
  noticeEnd = setTimeout(() => show("#notice"), NOTICE_MS);
};

/** @type {(action: string, subject: string, status: Status) => Promise<void>} */
const act = async (action, subject, status) => {
  try {
    if (action === "leave") signOut("");
    else if (action === "download") await downloadBill(status);
    else notify(await give(ORDERS[action](subject, status)));
  } catch (error) {
    notify(`That failed: ${wordsOf(error)}.`);
  }
  expireAll();
  drawSoon();
};

/** @type {(selector: string, submit: () => void) => void} */
const onSubmit = (selector, submit) =>
  find(selector, HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });

const followUrl = () => {
  // A link's token stays out of the address bar and the browser's history.
  if (chosen("token")) {
    signIn(chosen("token"));
    return choose({ token: null });
  }
  for (const name of ["search", "job"]) {
    const field = find(`input[name=${name}]`, HTMLInputElement);
    if (field.value !== chosen(name)) field.value = chosen(name).trim();
  }
  drawSoon();
};

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.action && last) {
    act(target.dataset.action, target.dataset.subject ?? "", last.status);
  }
});
find("#filter", HTMLFormElement).addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    choose({ [target.name]: target.value, page: null, older: null });
  }
});
find("#story", HTMLDialogElement).addEventListener("close", () => last && choose({ drone: null }));
onSubmit("#filter", openOnlyMatch);
// An empty question is asked too, so that the page can say what it lacks.
onSubmit("#explain", () => choose({ job: find("#job", HTMLInputElement).value || " " }));
onSubmit("#sign-in", () => {
  const field = find("#token", HTMLInputElement);
  signIn(field.value.trim());
  field.value = "";
});
answers.addEventListener("news", drawSoon);
addEventListener("hashchange", followUrl);
setInterval(drawSoon, DRAW_EVERY_MS);
followUrl();

// Calls the API, and keeps the token.

/** The token is missing or wrong. */
export class Unauthorised extends Error {}
/** No answer has come from the manager. */
export class Unreachable extends Error {}

/** What the last reply has told of the manager and the token. */
export const session = { mayOrder: false, isDemo: false };

export const token = {
  /** @returns {string | null} */
  get: () => sessionStorage.getItem("token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/**
 * With a body it is an order. It throws unless the manager agrees.
 * @type {(path: string, options?: {body?: object, signal?: AbortSignal, patienceMs?: number}) => Promise<Response>}
 */
export const call = async (path, { body, signal, patienceMs = 10_000 } = {}) => {
  const reply = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    // A header can hold only ASCII. So does every right token, which this leaves as it is.
    headers: { Authorization: `Bearer ${(token.get() ?? "").replace(/[^!-~]/g, " ?")}` },
    signal: AbortSignal.any([AbortSignal.timeout(patienceMs), ...signal ? [signal] : []]),
  }).catch((error) => {
    const isLate = error.name === "TimeoutError";
    throw new Unreachable(
      isLate ? `the manager has not answered within ${patienceMs / 1000} s` : "the manager cannot be reached",
    );
  });
  if (reply.status === 401) {
    session.isDemo = reply.headers.get("WWW-Authenticate")?.includes("demo") ?? false;
    throw new Unauthorised("the token is no longer valid");
  }
  if (reply.ok) {
    session.mayOrder = reply.headers.get("Dronekeeper-Right") === "order";
    return reply;
  }
  // Only a proxy in front of the manager answers without JSON.
  const refusal = await reply.json().catch(() => null);
  throw refusal?.error
    ? new Error(refusal.error)
    : new Unreachable(`the manager cannot be reached (HTTP ${reply.status})`);
};

/** @type {(error: unknown) => string} */
export const wordsOf = (error) => error instanceof Error ? error.message : String(error);

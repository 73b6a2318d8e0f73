// Calls to the console's server.

export const NOT_SIGNED_IN = 401;
const NO_ANSWER = 504;

export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  // The request may have been carried out all the same.
  get isUncertain() {
    return this.status === undefined || this.status === NO_ANSWER;
  }
}

export function get(path, query, seconds = 40) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return call(`${path}?${new URLSearchParams(given)}`, {}, seconds);
}

export function post(path, body) {
  return call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }, 60);
}

async function call(path, options, seconds) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
    body = await response.json();
  } catch {
    throw new Failure("The console's server did not answer.");
  }
  if (!response.ok) throw new Failure(body.error, response.status);
  return body;
}

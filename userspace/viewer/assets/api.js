// The routes of `cbpfprof view` and of the agent. A server that wants its token answers 401, and
// the browser asks for it as a password and keeps it, so no script ever holds it.

/**
 * @typedef {object} Sources
 * @property {{name: string}[]} files
 * @property {{from: number, to: number} | null} store Unix milliseconds; equal while it is empty.
 * @property {number} [newest] Where what was written last ends, if the clock has gone back.
 * @property {boolean} live
 * @property {boolean} hasSource
 */

/**
 * @typedef {object} ChartData
 * @property {number[]} coveredMs How much of each bucket the store has.
 * @property {{comm: string | null, cpuMs: number[]}[]} series A null name is all other processes.
 * @property {string} [type] The sample type, where `cpuMs` holds another than CPU time.
 * @property {boolean} [isCount] That type is no time.
 * @property {boolean} [isBytes]
 * @property {number[]} [readMs] For a level, when each bucket was last read; 0 where it was not.
 */

/** @typedef {Record<string, string | number | null | undefined>} RouteParameters */

export class RouteError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} route
 * @param {RouteParameters} parameters
 * @param {AbortSignal} [signal]
 */
async function fetchRoute(route, parameters, signal) {
  // Not the page's whole URL: fetch refuses one that has a password in it.
  const url = new URL(`viewer/${route}`, location.origin + location.pathname);
  for (const [name, value] of Object.entries(parameters)) {
    if (value === null || value === undefined) continue;
    const isTime = /^(base)?(from|to)$/.test(name);
    url.searchParams.set(name, String(isTime ? Math.max(0, Math.round(Number(value))) : value));
  }
  const reply = await fetch(url, { signal }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server does not answer. Is it still running?");
  });
  if (reply.status === 401) throw new Error("Reload the page, and give the token as the password.");
  if (!reply.ok)
    throw new RouteError((await reply.text()).trim() || `HTTP ${reply.status}`, reply.status);
  return reply;
}

/** @returns {Promise<Sources>} */
export async function fetchSources() {
  return (await fetchRoute("sources", {})).json();
}

/**
 * A profile, then its base if one was asked for.
 * @param {RouteParameters} parameters `file` and `base`; `from`, `to`, `basefrom`, `baseto` and
 *   `sample_type`; or `seconds`.
 * @param {AbortSignal} [signal] Aborting also ends the server's work.
 */
export async function fetchProfiles(parameters, signal) {
  return new Uint8Array(await (await fetchRoute("profile", parameters, signal)).arrayBuffer());
}

/**
 * @param {{from: number, to: number}} range
 * @param {AbortSignal} signal
 * @returns {Promise<string[][]>} The sample types of each mode that the range was recorded in.
 */
export async function fetchModes(range, signal) {
  return (await fetchRoute("modes", range, signal)).json();
}

/**
 * @param {{from: number, to: number, buckets: number, sample_type: string | null}} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<ChartData>}
 */
export async function fetchChart(parameters, signal) {
  return (await fetchRoute("chart", parameters, signal)).json();
}

/**
 * @param {string} path As the profile has it.
 * @returns {Promise<{path: string, text: string}>}
 */
export async function fetchSourceText(path) {
  return (await fetchRoute("source", { path })).json();
}

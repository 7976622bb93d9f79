// Tells a profile's threads apart. A TID alone does not: merged files, containers and a long run
// all use one number for several threads.

import { labelValue } from "./decode.js";
import { lastPathPart } from "./display.js";

/**
 * @typedef {object} Thread
 * @property {string} id Its TID. Where threads share that, "TID.N" for the Nth to be sampled.
 * @property {string} title
 *
 * @typedef {object} Threads
 * @property {Thread[]} list
 * @property {number[]} ofLabelSet An index in `list`, for each label set that has a moment.
 */

const THREAD_KEYS = ["recording", "pid", "tid", "comm"];

/** @type {WeakMap<import("./decode.js").Profile, Threads>} */
const threadsOfProfile = new WeakMap();

/**
 * @param {import("./decode.js").Profile} profile
 * @returns {Threads}
 */
function findThreads({ labelSets, labels, momentSample }) {
  /** @type {Map<number, number>} */
  const momentsOfSet = new Map();
  for (const sample of momentSample)
    momentsOfSet.set(labels[sample], (momentsOfSet.get(labels[sample]) ?? 0) + 1);

  /** @type {Map<string, {index: number, tid: number, nth: number, mainSet: number}>} */
  const found = new Map();
  /** @type {Map<number, number>} */
  const usersOfTid = new Map();
  /** @type {number[]} */
  const ofLabelSet = [];
  for (const [set, moments] of momentsOfSet) {
    const key = JSON.stringify(THREAD_KEYS.map((name) => labelValue(labelSets[set], name)));
    let thread = found.get(key);
    if (!thread) {
      const tid = Number(labelValue(labelSets[set], "tid")) || 0;
      const nth = (usersOfTid.get(tid) ?? 0) + 1;
      usersOfTid.set(tid, nth);
      found.set(key, (thread = { index: found.size, tid, nth, mainSet: set }));
    }
    // A thread that was renamed goes by the name that it was most seen under.
    if (moments > (momentsOfSet.get(thread.mainSet) ?? 0)) thread.mainSet = set;
    ofLabelSet[set] = thread.index;
  }
  const list = [...found.values()].map(({ tid, nth, mainSet }) => {
    const label = (/** @type {string} */ key) => labelValue(labelSets[mainSet], key);
    const title = `${label("thread_comm") ?? label("comm") ?? ""} ${tid}`.trim();
    if (usersOfTid.get(tid) === 1) return { id: String(tid), title };
    return { id: `${tid}.${nth}`, title: `${title} (${lastPathPart(label("recording") ?? `${nth}`)})` };
  });
  return { list, ofLabelSet };
}

/** @param {import("./decode.js").Profile} profile */
export function threadsOf(profile) {
  const threads = threadsOfProfile.get(profile) ?? findThreads(profile);
  threadsOfProfile.set(profile, threads);
  return threads;
}

/**
 * @param {Thread} thread
 * @param {string | null} chosen An id; a TID, for all threads that have it; or null for all.
 */
export function isThreadChosen({ id }, chosen) {
  return chosen === null || id === chosen || id.startsWith(`${chosen}.`);
}

/**
 * @param {Thread[]} threads
 * @param {string} chosen
 */
export function threadTitle(threads, chosen) {
  return `thread ${threads.find(({ id }) => id === chosen)?.title ?? chosen}`;
}

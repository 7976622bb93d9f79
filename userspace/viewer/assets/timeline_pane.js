// Joins the timeline to a profile's moments and to the URL.

import { pagePart } from "./display.js";
import { labelValue } from "./rows.js";
import { rangeParameter } from "./state.js";
import { createTimeline } from "./timeline.js";

/** @param {import("./decode.js").Profile} profile */
function momentsByThread({ labelSets, labels, momentMs, momentSample, durationMs }) {
  /** @type {{tid: number, name: string}[]} */
  const threads = [];
  /** @type {Map<number, number>} */
  const indexOfTid = new Map();
  const momentsOfSet = new Uint32Array(labelSets.length);
  for (const sample of momentSample) momentsOfSet[labels[sample]]++;
  /** @type {number[]} A thread that was renamed goes by the name that it was most seen under. */
  const momentsOfName = [];
  const threadOfSet = labelSets.map((set, setIndex) => {
    const tid = Number(labelValue(set, "tid") ?? 0) || 0;
    const index = indexOfTid.get(tid) ?? threads.length;
    indexOfTid.set(tid, index);
    if (momentsOfSet[setIndex] < (momentsOfName[index] ?? 0)) return index;
    momentsOfName[index] = momentsOfSet[setIndex];
    threads[index] = { tid, name: labelValue(set, "thread_comm") ?? labelValue(set, "comm") ?? "" };
    return index;
  });
  return {
    timesMs: momentMs,
    threadOf: momentSample.map((sample) => threadOfSet[labels[sample]]),
    threads,
    durationMs: momentMs.reduce((last, timeMs) => Math.max(last, timeMs), durationMs),
  };
}

export class TimelinePane {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
    /** @type {ReturnType<typeof createTimeline> | null} */
    this.timeline = null;
    /** @type {ReturnType<typeof momentsByThread> | null} */
    this.moments = null;
  }

  /** @param {import("./decode.js").Profile | null} profile */
  load(profile) {
    this.moments = profile?.momentMs.length ? momentsByThread(profile) : null;
  }

  show() {
    const { state, moments } = this;
    pagePart("toggle-timeline").hidden = !moments;
    pagePart("timeline").hidden = !moments || !state.flag("timeline");
    if (!moments || !state.flag("timeline")) return;
    this.timeline ??= createTimeline(pagePart("timeline"), {
      onSelect: (picked) =>
        state.push({
          span: rangeParameter(picked && { from: picked.fromMs, to: picked.toMs, tid: picked.tid }),
        }),
    });
    const span = state.range("span");
    this.timeline.update(moments, span && { fromMs: span.from, toMs: span.to, tid: span.tid });
  }
}

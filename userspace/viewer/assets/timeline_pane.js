// Joins the timeline to a profile's moments and to the URL.

import { pagePart } from "./display.js";
import { rangeParameter } from "./state.js";
import { threadsOf } from "./threads.js";
import { createTimeline } from "./timeline.js";

/** @param {import("./decode.js").Profile} profile */
function momentsByThread(profile) {
  const { labels, momentMs, momentSample, durationMs } = profile;
  const { list, ofLabelSet } = threadsOf(profile);
  return {
    timesMs: momentMs,
    threadOf: momentSample.map((sample) => ofLabelSet[labels[sample]]),
    threads: list,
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
    if (!this.moments) this.show();
  }

  show() {
    const { state, moments } = this;
    pagePart("toggle-timeline").hidden = !moments;
    pagePart("timeline").hidden = !moments || !state.flag("timeline");
    if (!moments || !state.flag("timeline")) return;
    this.timeline ??= createTimeline(pagePart("timeline"), {
      onSelect: (picked) =>
        state.push({
          ...(picked && { zoom: null }),
          span: rangeParameter(
            picked && { from: picked.fromMs, to: picked.toMs, thread: picked.thread },
          ),
        }),
    });
    const span = state.range("span");
    this.timeline.update(
      moments,
      span && { fromMs: span.from, toMs: span.to, thread: span.thread },
    );
  }
}

// A store's history, an agent's recordings, or both.

import { fetchModes, fetchProfiles, fetchSources, RouteError } from "./api.js";
import { pagePart } from "./display.js";
import { FRESH_VIEW, NothingYet } from "./origin.js";
import { isHeapType } from "./sample_type.js";
import { rangeParameter } from "./state.js";
import { createStoreChart } from "./store_chart.js";

/** @typedef {import("./origin.js").Origin} StoreOriginBase */
/** @typedef {import("./plot.js").Range} TimeRange */

const STORE_FIRST_WINDOW_MS = 3600_000;
const STORE_POLL_MS = 1000;
const LIVE_FIRST_SECONDS = "5";
const LIVE_KEPT_RECORDINGS = 32;
const NO_RECORDING = { seconds: null, recording: null };

/** @param {TimeRange | null} range */
const wholeMsParameter = (range) =>
  rangeParameter(range && { from: Math.floor(range.from), to: Math.ceil(range.to) });

/** @type {(a: TimeRange, b: TimeRange) => boolean} */
const rangesOverlap = (a, b) => a.from < b.to && b.from < a.to;

/** @implements {StoreOriginBase} */
export class StoreOrigin {
  /**
   * @param {import("./state.js").UrlState} state
   * @param {import("./api.js").Sources} sources
   */
  constructor(state, { store, newest, live, hasSource }) {
    this.state = state;
    this.hasSource = hasSource;
    this.isLive = live;
    /** The times that the store covers. They are equal until it has an interval. */
    this.stored = store;
    this.newest = newest;
    /** @type {string[][]} The sample types of each mode in the range. */
    this.modes = [];
    /** @type {Map<string, Promise<Uint8Array>>} No recording can be made twice, so Back needs these. */
    this.recordings = new Map();
    this.chart = store && this.mountChart();
    if (live) this.mountRecorder();
    if (this.isEmpty()) this.awaitFirstInterval();
  }

  isEmpty() {
    return this.stored !== null && this.stored.from >= this.stored.to;
  }

  async awaitFirstInterval() {
    while (this.isEmpty()) {
      await new Promise((wake) => setTimeout(wake, STORE_POLL_MS));
      // An agent that is restarting answers a later try.
      this.stored = (await fetchSources().catch(() => null))?.store ?? this.stored;
    }
    this.state.onChange();
  }

  mountChart() {
    const { state } = this;
    return createStoreChart(pagePart("store"), {
      onRange: (range) =>
        state.push({ ...FRESH_VIEW, ...NO_RECORDING, range: wholeMsParameter(range) }),
      onBase: (base) =>
        state.push({ ...NO_RECORDING, baserange: wholeMsParameter(base), ...this.makeRoom(base) }),
      onPair: (base, range) =>
        state.push({
          ...FRESH_VIEW,
          ...NO_RECORDING,
          baserange: wholeMsParameter(base),
          range: wholeMsParameter(range),
        }),
      onWindow: (window) => {
        const follows = !state.range("range") && !this.seconds();
        state.push({ ...(follows && FRESH_VIEW), window: wholeMsParameter(window) });
      },
      onNewest: (window) =>
        state.push({
          ...FRESH_VIEW,
          ...NO_RECORDING,
          range: null,
          window: wholeMsParameter(window),
        }),
      onProcess: (comm) => {
        const pair = `comm=${comm}`;
        const others = state.list("label").filter((item) => !item.startsWith("comm="));
        const label = state.list("label").includes(pair) ? others : [...others, pair];
        state.push({ label, zoom: null });
      },
    });
  }

  /**
   * Where no range was picked, the longer side of the window beside `base` becomes the range.
   * A range that held its own base would show only a part of each change.
   * @param {TimeRange | null} base
   * @returns {import("./state.js").StateChanges}
   */
  makeRoom(base) {
    const { from, to } = this.window();
    if (!base || this.state.range("range")) return {};
    const rest = to - base.to >= base.from - from ? { from: base.to, to } : { from, to: base.from };
    return rest.from < rest.to ? { range: wholeMsParameter(rest) } : {};
  }

  mountRecorder() {
    pagePart("live").hidden = false;
    const picker = /** @type {HTMLSelectElement} */ (pagePart("seconds"));
    pagePart("record").onclick = () =>
      this.state.push({
        ...FRESH_VIEW,
        baserange: null,
        seconds: picker.value,
        recording: Date.now(),
      });
  }

  /** The length of the recording that is shown. Empty for a range of the store. */
  seconds() {
    if (!this.isLive) return "";
    return this.state.text("seconds") || (this.stored ? "" : LIVE_FIRST_SECONDS);
  }

  /** @returns {TimeRange} */
  window() {
    const from = this.stored?.from ?? 0;
    const to = this.newest ?? this.stored?.to ?? 0;
    const newest = { from: Math.max(from, to - STORE_FIRST_WINDOW_MS), to: Math.max(to, from + 1) };
    const range = this.state.range("range") ?? newest;
    return this.state.range("window") ?? (rangesOverlap(range, newest) ? newest : range);
  }

  range() {
    return this.state.range("range") ?? this.window();
  }

  /** A recording has none, since two profiles that are compared have to be named together. */
  base() {
    return this.seconds() ? null : this.state.range("baserange");
  }

  recordingKey() {
    return this.state.fingerprint("seconds", "recording");
  }

  key() {
    const { from, to } = this.range();
    const shown = this.seconds() ? this.recordingKey() : [from, to];
    return JSON.stringify([shown, this.base(), this.state.text("mode")]);
  }

  waiting() {
    const isNew = this.seconds() && !this.recordings.has(this.recordingKey());
    return isNew ? `Recording the next ${this.seconds()} s…` : "";
  }

  /** It goes on while something else is shown. */
  recording() {
    const { recordings } = this;
    const key = this.recordingKey();
    const recording = recordings.get(key) ?? fetchProfiles({ seconds: this.seconds() });
    recordings.set(key, recording);
    recording.catch(() => recordings.delete(key));
    if (recordings.size > LIVE_KEPT_RECORDINGS) recordings.delete([...recordings.keys()][0]);
    return recording;
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    this.modes = [];
    if (this.seconds()) return [await this.recording()];

    const [{ from, to }, base] = [this.range(), this.base()];
    const type = this.state.text("mode") || null;
    const profiles = fetchProfiles(
      { from, to, basefrom: base?.from, baseto: base?.to, sample_type: type },
      signal,
    );
    // The list of types is the way out of a range that lacks the one asked for.
    const [modes] = await Promise.allSettled([fetchModes({ from, to }, signal), profiles]);
    if (modes.status === "fulfilled" && !signal.aborted) this.modes = modes.value;
    try {
      return [await profiles];
    } catch (error) {
      if (!(this.isEmpty() && error instanceof RouteError && error.status === 404)) throw error;
      throw new NothingYet("The store has no interval yet. The first will appear here.");
    }
  }

  otherTypes() {
    return this.modes.flat();
  }

  /**
   * A type of another mode needs other intervals. Every mode has its own samples, so those are of
   * the mode that is shown. Each of a heap's types has a chart of its own.
   * @param {string} type
   * @param {boolean} isLoaded Whether the profile on show has it.
   */
  withType(type, isLoaded) {
    const hasChoice = this.modes.length > 1 || this.base() || (isHeapType(type) && !this.seconds());
    const keepsMode = isLoaded && (type === "samples" || !hasChoice);
    return { type, ...(!keepsMode && { mode: type, zoom: null }) };
  }

  showControls() {
    const { state, chart } = this;
    pagePart("store").hidden = !chart || this.isEmpty();
    if (!chart || this.isEmpty()) return;
    // "The last hour" would be other data to whoever opens the link.
    if (!state.range("window")) return state.replace({ window: wholeMsParameter(this.window()) });
    const range = this.seconds() ? null : this.range();
    chart.update({ window: this.window(), range, base: this.base(), mode: state.text("mode") });
  }

  remarks() {
    const [seconds, mode, base] = [this.seconds(), this.state.text("mode"), this.base()];
    /** @type {import("./origin.js").Remark[]} */
    const remarks = [];
    if (seconds && this.stored)
      remarks.push({
        text: `a recording of ${seconds} s`,
        undo: { ...FRESH_VIEW, ...NO_RECORDING },
      });
    if (mode && !seconds)
      remarks.push({ text: `intervals with ${mode}`, undo: { mode: "", type: null, zoom: null } });
    if (base && rangesOverlap(base, this.range()))
      remarks.push({ text: "The range and its base overlap, so changes look smaller." });
    return remarks;
  }

  swapped() {
    const baserange = wholeMsParameter(this.range());
    return { ...FRESH_VIEW, range: this.state.text("baserange"), baserange };
  }
}

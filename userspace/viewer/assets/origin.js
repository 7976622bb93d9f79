// Where profiles come from: the page itself, or a server with files, a store or a live agent.

import { fetchProfile, fetchSources } from "./api.js";
import { build, pagePart } from "./display.js";
import { rangeParameter } from "./state.js";
import { createStoreChart } from "./store_chart.js";

/**
 * @typedef {object} Origin
 * @property {boolean} hasSource
 * @property {() => string} key Differs whenever `load` would give something else.
 * @property {() => string} waiting What to say meanwhile.
 * @property {() => Promise<Uint8Array[]>} load The profile, then its base if it has one.
 * @property {() => void} showControls
 * @property {() => import("./state.js").StateChanges | null} swapped The state with both sides exchanged.
 */

const STORE_FIRST_WINDOW_MS = 3600_000;
const LIVE_FIRST_SECONDS = 5;

/** @param {Element} holder */
function embeddedBytes(holder) {
  // Many times faster, where the browser has it.
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function")
    return /** @type {Uint8Array} */ (Uint8Array.fromBase64(holder.textContent));
  const text = atob(holder.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

/** What the writer of an offline page chose: its title, and where its state starts. */
export function embeddedSettings() {
  const holders = [...document.querySelectorAll('script[data-name]:not([data-name="profile"])')];
  return Object.fromEntries(
    holders.map((holder) => [
      holder.getAttribute("data-name"),
      new TextDecoder().decode(embeddedBytes(holder)),
    ]),
  );
}

/**
 * @param {import("./state.js").UrlState} state
 * @param {Element[]} holders
 * @returns {Origin}
 */
export function embeddedOrigin(state, holders) {
  return {
    hasSource: false,
    key: () => state.fingerprint("swap"),
    waiting: () => "Reading the profile…",
    load: async () => (state.flag("swap") ? [...holders].reverse() : holders).map(embeddedBytes),
    showControls: () => {},
    swapped: () => ({ swap: state.flag("swap") ? null : 1 }),
  };
}

/** @implements {Origin} */
class ServedOrigin {
  /**
   * @param {import("./state.js").UrlState} state
   * @param {Awaited<ReturnType<typeof fetchSources>>} sources
   */
  constructor(state, sources) {
    this.state = state;
    this.sources = sources;
    this.hasSource = sources.hasSource;
    /** @type {Map<string, Uint8Array>} The answers that are on show. */
    this.answers = new Map();
    this.loading = new AbortController();
    this.recordings = 0;
    this.chartKey = "";
    this.chart = sources.store && this.mountChart();
    if (sources.files.length) this.mountFilePickers();
    if (sources.live) this.mountRecorder();
  }

  mountChart() {
    const { state } = this;
    /** @type {(range: {from: number, to: number} | null) => string | null} */
    const whole = (range) =>
      rangeParameter(range && { from: Math.floor(range.from), to: Math.ceil(range.to) });
    pagePart("store").hidden = false;
    return createStoreChart(pagePart("store"), {
      onRange: (range) => state.push({ range: whole(range), seconds: null }),
      onBase: (range) => state.push({ baserange: whole(range) }),
      onWindow: (range) => state.push({ window: whole(range) }),
      onProcess: (comm) => {
        const pair = `comm=${comm}`;
        const others = state.list("label").filter((item) => !item.startsWith("comm="));
        state.push({ label: state.list("label").includes(pair) ? others : [...others, pair] });
      },
    });
  }

  mountFilePickers() {
    const { files } = this.sources;
    if (files.length === 1) pagePart("title").textContent = files[0].name;
    pagePart("files").hidden = files.length === 1;
    for (const [key, none] of [
      ["file", "All files, merged"],
      ["base", "nothing"],
    ]) {
      const picker = /** @type {HTMLSelectElement} */ (pagePart(key));
      picker.append(
        build("option", { value: "" }, none),
        ...files.map(({ name }, i) => build("option", { value: String(i) }, name)),
      );
      picker.onchange = () => this.state.push({ [key]: picker.value });
    }
  }

  mountRecorder() {
    pagePart("live").hidden = false;
    pagePart("record").onclick = () => {
      this.recordings++;
      this.state.push({ seconds: /** @type {HTMLSelectElement} */ (pagePart("seconds")).value });
      this.state.onChange();
    };
  }

  firstWindow() {
    const { from, to } = this.sources.store ?? { from: 0, to: 0 };
    return { from: Math.max(from, to - STORE_FIRST_WINDOW_MS), to };
  }

  range() {
    return this.state.range("range") ?? this.firstWindow();
  }

  /** @returns {Record<string, string>[]} */
  requests() {
    const { state } = this;
    const { store, live } = this.sources;
    const ofRange = (/** @type {{from: number, to: number}} */ { from, to }) => ({
      from: String(from),
      to: String(to),
    });
    const baseRange = store && state.range("baserange");
    const bases = baseRange ? [ofRange(baseRange)] : [];
    if (live && (state.text("seconds") || !store))
      return [{ seconds: state.text("seconds") || String(LIVE_FIRST_SECONDS) }, ...bases];
    if (store) return [ofRange(this.range()), ...bases];

    /** @type {Record<string, string>} */
    const shown = state.text("file") ? { file: state.text("file") } : {};
    const base = state.text("base");
    // The server evens out the names of each side by the other's.
    return base ? ["0", "1"].map((side) => ({ ...shown, base, side })) : [shown];
  }

  key() {
    return JSON.stringify([this.requests(), this.recordings]);
  }

  waiting() {
    const { seconds } = this.requests()[0];
    return seconds ? `Recording the next ${seconds} s…` : "Reading the profile…";
  }

  async load() {
    this.loading.abort();
    const { signal } = (this.loading = new AbortController());
    const pending = this.requests().map(async (request) => {
      const key = JSON.stringify([request, this.recordings]);
      return /** @type {const} */ ([
        key,
        this.answers.get(key) ?? new Uint8Array(await fetchProfile(request, signal)),
      ]);
    });
    const answers = await Promise.all(pending);
    this.answers = new Map(answers);
    return answers.map(([, bytes]) => bytes);
  }

  showControls() {
    const { state } = this;
    for (const key of ["file", "base"])
      /** @type {HTMLSelectElement} */ (pagePart(key)).value = state.text(key);
    const chartKey = state.fingerprint("window", "range", "baserange");
    if (chartKey === this.chartKey) return;
    this.chartKey = chartKey;
    this.chart?.update({
      window: state.range("window") ?? this.firstWindow(),
      range: this.range(),
      base: state.range("baserange"),
    });
  }

  /** @returns {import("./state.js").StateChanges | null} */
  swapped() {
    const { state } = this;
    if (state.text("seconds")) return null;
    if (state.range("baserange"))
      return { range: state.text("baserange"), baserange: rangeParameter(this.range()) };
    return state.text("file") ? { file: state.text("base"), base: state.text("file") } : null;
  }
}

/**
 * @param {import("./state.js").UrlState} state
 * @returns {Promise<Origin>}
 */
export async function servedOrigin(state) {
  return new ServedOrigin(state, await fetchSources());
}

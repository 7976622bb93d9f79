// From the URL's state to the page: load, filter, sum, show. Each step is done again only when
// something that it depends on has changed.

import { decodeCorpus } from "./decode.js";
import { DetailPane } from "./detail_pane.js";
import { pagePart } from "./display.js";
import { FunctionTable } from "./function_table.js";
import { GraphPane } from "./graph_pane.js";
import { embeddedOrigin, embeddedSettings, servedOrigin } from "./origin.js";
import { FramePalette } from "./palette.js";
import { selectRows } from "./rows.js";
import { UrlState } from "./state.js";
import { TimelinePane } from "./timeline_pane.js";
import { Toolbar } from "./toolbar.js";
import { matchNames, sumFunctions } from "./totals.js";
import { CallTree } from "./tree.js";

const VIEWER_DEFAULTS = {
  view: "both",
  tab: "calls",
  icicle: "0",
  inverted: "0",
  processes: "1",
  timeline: "1",
  raw: "0",
};

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export class Viewer {
  constructor() {
    const written = embeddedSettings();
    this.state = new UrlState(new URLSearchParams({ ...VIEWER_DEFAULTS, ...written }), () =>
      this.update(),
    );
    this.toolbar = new Toolbar(this.state);
    this.timeline = new TimelinePane(this.state);
    this.graph = new GraphPane(this.state);
    this.table = new FunctionTable(this.state);
    this.details = new DetailPane(this.state);
    /** @type {import("./origin.js").Origin | null} */
    this.origin = null;
    /** @type {import("./decode.js").Corpus | null} */
    this.corpus = null;
    this.loadKey = "";
    this.generation = 0;
    /** @type {Map<string, {inputs: unknown[], result: unknown}>} */
    this.steps = new Map();
    pagePart("title").textContent = written.title ?? "";
    pagePart("retry").onclick = () => (this.origin ? this.load(this.origin) : this.start());
  }

  async start() {
    const holders = [...document.querySelectorAll('script[data-name="profile"]')];
    this.toolbar.showSwitches();
    try {
      this.origin = holders.length
        ? embeddedOrigin(this.state, holders)
        : await servedOrigin(this.state);
    } catch (error) {
      return this.setStatus("failed", messageOf(error));
    }
    document.title = [pagePart("title").textContent, "cbpfprof"].filter(Boolean).join(" · ");
    this.update();
  }

  /**
   * @param {"loading" | "failed" | "empty" | "drawing" | "ready"} status
   * @param {string} message
   */
  setStatus(status, message = "") {
    document.body.dataset.status = status;
    pagePart("notice").hidden = !message;
    pagePart("message").textContent = message;
    if (message) this.graph.showTooltip(null, 0, 0);
  }

  /**
   * @template T
   * @param {string} name
   * @param {unknown[]} inputs
   * @param {() => T} work
   * @returns {T} The last result, if the inputs are those of the last time.
   */
  step(name, inputs, work) {
    const last = this.steps.get(name);
    if (last?.inputs.every((input, i) => input === inputs[i]))
      return /** @type {T} */ (last.result);
    const result = work();
    this.steps.set(name, { inputs, result });
    return result;
  }

  /** @param {import("./origin.js").Origin} origin */
  async load(origin) {
    const key = (this.loadKey = origin.key());
    this.corpus = null;
    this.steps.clear();
    this.toolbar.showWarnings([]);
    this.setStatus("loading", origin.waiting());
    try {
      const encoded = await origin.load();
      if (key !== this.loadKey) return;
      this.corpus = decodeCorpus(encoded);
      this.toolbar.showWarnings(this.corpus.profiles);
      this.timeline.load(this.corpus.profiles[0]);
      this.update();
    } catch (error) {
      if (key !== this.loadKey) return;
      pagePart("summary").textContent = "";
      this.toolbar.showFilters(null, null);
      this.setStatus("failed", messageOf(error));
    }
  }

  update() {
    const { origin, corpus } = this;
    this.generation++;
    this.toolbar.showSwitches();
    if (!origin) return;
    origin.showControls();
    if (origin.key() !== this.loadKey) return void this.load(origin);
    if (!corpus) return;
    try {
      this.show(origin, corpus);
    } catch (error) {
      this.toolbar.showFilters(null, null);
      this.setStatus("empty", messageOf(error));
    }
  }

  /** @param {import("./decode.js").Corpus} corpus */
  filteredRows(corpus) {
    const { state } = this;
    const [profile, base] = corpus.profiles;
    const baseSpan = profile.momentMs.length ? state.range("basespan") : null;
    const baseSide = baseSpan
      ? { profile, span: baseSpan }
      : base
        ? { profile: base, span: null }
        : null;
    const filter = {
      type: state.text("type"),
      only: state.list("label"),
      without: state.list("hide"),
      isRaw: state.flag("raw"),
    };
    return selectRows(corpus, { profile, span: state.range("span") }, baseSide, filter);
  }

  /**
   * @param {import("./origin.js").Origin} origin
   * @param {import("./decode.js").Corpus} corpus
   */
  show(origin, corpus) {
    const { state, toolbar } = this;
    this.step("timeline", [corpus, state.fingerprint("span", "timeline")], () =>
      this.timeline.show(),
    );
    const filters = state.fingerprint("type", "label", "hide", "span", "basespan", "raw");
    const rows = this.step("rows", [corpus, filters], () => this.filteredRows(corpus));
    this.step("summary", [rows], () => toolbar.showSummary(rows));
    toolbar.showFilters(rows, origin.swapped());
    if (!rows.total)
      return this.setStatus(
        "empty",
        rows.unfilteredTotal ? "No samples pass these filters." : "This profile has no samples.",
      );

    const focus = state.text("focus");
    const tree = this.step(
      "tree",
      [rows, state.fingerprint("inverted", "processes", "focus")],
      () => {
        const fn = focus ? (corpus.functionByName.get(focus) ?? -1) : null;
        return new CallTree(rows, {
          isInverted: state.flag("inverted"),
          hasProcesses: state.flag("processes"),
          focus: fn,
        });
      },
    );
    if (!tree.root.width) return this.setStatus("empty", `No sample holds ${focus}.`);

    const query = state.text("search");
    const matches = this.step("matches", [corpus, query], () =>
      query ? matchNames(corpus.names, query) : null,
    );
    const selected = corpus.functionByName.get(state.text("fn")) ?? null;
    const palette = new FramePalette(toolbar.isDark());
    this.setStatus("drawing");
    const scene = {
      tree,
      zoom: tree.find(state.list("zoom")),
      isIcicle: state.flag("icicle"),
      matches,
      selected,
      palette,
    };
    this.graph.show(scene);

    // The tables take a pass over every stack, which the graph need not wait for.
    const { generation } = this;
    const finish = () => generation === this.generation && this.showTables(scene, origin.hasSource);
    if (document.hidden) finish();
    else requestAnimationFrame(() => setTimeout(finish));
    if (selected !== null) this.table.select(selected);
  }

  /**
   * @param {import("./flame.js").FlameScene} scene
   * @param {boolean} hasSource
   */
  showTables({ tree, zoom, matches, selected }, hasSource) {
    const { state, table } = this;
    const rows = this.step("zoomed", [zoom], () => tree.rowsUnder(zoom));
    const entries = this.step("totals", [rows], () => sumFunctions(rows));
    this.step("table", [entries, matches, state.text("sort")], () =>
      table.show(
        rows,
        matches ? entries.filter(({ fn }) => matches[fn]) : entries,
        rows !== tree.rows,
      ),
    );
    const entry = entries.find(({ fn }) => fn === selected) ?? table.entries[0];
    table.select(entry?.fn);
    this.step("details", [rows, entry, state.text("tab")], () =>
      this.details.show(rows, entry, hasSource),
    );
    this.setStatus("ready");
  }
}

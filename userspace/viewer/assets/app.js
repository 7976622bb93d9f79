// From the URL's state to the page: load, filter, sum, show. Each step is done again only when
// something that it depends on has changed.

import { fetchSources } from "./api.js";
import { decodeCorpus } from "./decode.js";
import { DetailPane } from "./detail_pane.js";
import { pagePart } from "./display.js";
import { FilesOrigin } from "./files_origin.js";
import { FilterBar } from "./filter_bar.js";
import { FunctionTable } from "./function_table.js";
import { GraphPane } from "./graph_pane.js";
import { embeddedOrigin, embeddedSettings, NothingYet } from "./origin.js";
import { FramePalette } from "./palette.js";
import { selectRows } from "./rows.js";
import { isLevelType } from "./sample_type.js";
import { nameMatcher } from "./search.js";
import { UrlState } from "./state.js";
import { StoreOrigin } from "./store_origin.js";
import { TimelinePane } from "./timeline_pane.js";
import { Toolbar } from "./toolbar.js";
import { sumFunctions } from "./totals.js";
import { CallTree } from "./tree.js";

const VIEWER_DEFAULTS = {
  view: "both",
  tab: "calls",
  icicle: "0",
  inverted: "0",
  processes: "1",
  timeline: "1",
  raw: "0",
  shares: "0",
  mode: new URLSearchParams(location.search).get("sample_type") ?? "",
};

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {UrlState} state
 * @returns {Promise<import("./origin.js").Origin>}
 */
async function findOrigin(state) {
  const holders = [...document.querySelectorAll('script[data-name="profile"]')];
  if (holders.length) return embeddedOrigin(state, holders);
  const sources = await fetchSources();
  return sources.files.length ? new FilesOrigin(state, sources) : new StoreOrigin(state, sources);
}

export class Viewer {
  constructor() {
    const written = embeddedSettings();
    this.state = new UrlState(new URLSearchParams({ ...VIEWER_DEFAULTS, ...written }), () =>
      this.update(),
    );
    this.toolbar = new Toolbar(this.state, (type) => this.pickType(type));
    this.filterBar = new FilterBar(this.state);
    this.timeline = new TimelinePane(this.state);
    this.graph = new GraphPane(this.state);
    this.table = new FunctionTable(this.state);
    this.details = new DetailPane(this.state);
    /** @type {import("./origin.js").Origin | null} */
    this.origin = null;
    /** @type {import("./decode.js").Corpus | null} */
    this.corpus = null;
    this.loadKey = "";
    this.loading = new AbortController();
    this.generation = 0;
    /** @type {Map<string, {inputs: unknown[], result: unknown}>} */
    this.steps = new Map();
    pagePart("title").textContent = written.title ?? "";
    pagePart("retry").onclick = () => (this.origin ? this.load(this.origin) : this.start());
  }

  async start() {
    this.toolbar.showSwitches();
    try {
      this.origin = await findOrigin(this.state);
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

  /** @param {string} type */
  pickType(type) {
    const isLoaded = this.corpus?.profiles[0].types.some(({ name }) => name === type) ?? false;
    this.state.push(this.origin?.withType?.(type, isLoaded) ?? { type });
  }

  /**
   * Takes down all that describes a profile.
   * @param {import("./origin.js").Origin} origin
   */
  showNoRows(origin) {
    pagePart("summary").textContent = "";
    this.filterBar.show(origin, { rows: null, side: null, baseSide: null });
  }

  /** @param {import("./origin.js").Origin} origin */
  async load(origin) {
    this.loading.abort();
    const { signal } = (this.loading = new AbortController());
    this.loadKey = origin.key();
    this.corpus = null;
    this.steps.clear();
    this.toolbar.showWarnings([]);
    this.showNoRows(origin);
    this.setStatus("loading", origin.waiting?.() || "Reading the profile…");
    try {
      const encoded = await origin.load(signal);
      if (signal.aborted) return;
      this.corpus = decodeCorpus(encoded);
      this.toolbar.showWarnings(this.corpus.profiles);
      this.timeline.load(this.corpus.profiles[0]);
      this.update();
    } catch (error) {
      if (signal.aborted) return;
      this.timeline.load(null);
      this.toolbar.showTypes(origin.otherTypes?.() ?? [], undefined);
      this.setStatus(error instanceof NothingYet ? "empty" : "failed", messageOf(error));
    }
  }

  update() {
    const { origin } = this;
    this.generation++;
    this.toolbar.showSwitches();
    if (!origin) return;
    origin.showControls?.();
    if (origin.key() !== this.loadKey) return void this.load(origin);
    if (!this.corpus) return this.showNoRows(origin);
    try {
      this.show(origin, this.corpus);
    } catch (error) {
      this.showNoRows(origin);
      this.setStatus("empty", messageOf(error));
    }
  }

  /**
   * Spans apply only to a profile that has times, and a base of its own outranks a span's.
   * @param {import("./decode.js").Corpus} corpus
   * @returns {{side: import("./rows.js").Side, baseSide: import("./rows.js").Side | null}}
   */
  sides({ profiles: [profile, base] }) {
    const [span, baseSpan] = ["span", "basespan"].map((key) =>
      profile.momentMs.length ? this.state.range(key) : null,
    );
    if (base || !baseSpan)
      return { side: { profile, span }, baseSide: base ? { profile: base, span: null } : null };
    return {
      side: { profile, span: span ?? baseSpan, isOutside: !span },
      baseSide: { profile, span: baseSpan },
    };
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
    const { side, baseSide } = this.sides(corpus);
    const filters = state.fingerprint("type", "label", "hide", "span", "basespan", "raw", "shares");
    const rows = this.step("rows", [corpus, filters], () =>
      selectRows(corpus, side, baseSide, {
        type: state.text("type"),
        only: state.list("label"),
        without: state.list("hide"),
        isRaw: state.flag("raw"),
        scalesLevel: state.flag("shares"),
      }),
    );
    this.step("summary", [rows], () => {
      const types = side.profile.types.map(({ name }) => name);
      toolbar.showTypes([...types, ...(origin.otherTypes?.() ?? [])], rows.type.name);
      toolbar.showSummary(rows);
    });
    this.filterBar.show(origin, { rows, side, baseSide });
    if (!rows.unfilteredTotal && isLevelType(rows.type.name))
      return this.setStatus("empty", "Nothing was in use at this reading.");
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
      query ? Uint8Array.from(corpus.names.map(nameMatcher(query, corpus.names)), Number) : null,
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
    if (state.text("view") === "table" && scene.zoom.parent)
      this.filterBar.addZoom(tree.name(scene.zoom));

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

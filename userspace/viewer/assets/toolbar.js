// The controls above the graph: switches, the search box, the summary and the active filters.

import { build, pagePart, refill, showAmount, showShare } from "./display.js";

export const VIEW_LAYOUTS = ["both", "graph", "table"];
const VIEW_SWITCHES = ["icicle", "inverted", "processes", "timeline"];
const WARNING_PREFIX = "warning: ";

/** @param {import("./rows.js").Span} span */
function describeSpan({ from, to, tid }) {
  return `${(from / 1000).toFixed(3)} to ${(to / 1000).toFixed(3)} s${tid === null ? "" : `, thread ${tid}`}`;
}

export class Toolbar {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
    this.search = /** @type {HTMLInputElement} */ (pagePart("search"));
    this.types = /** @type {HTMLSelectElement} */ (pagePart("type"));
    this.darkScheme = matchMedia("(prefers-color-scheme: dark)");
    this.darkScheme.addEventListener("change", () => state.onChange());
    for (const key of VIEW_SWITCHES) pagePart(`toggle-${key}`).onclick = () => this.toggle(key);
    for (const view of VIEW_LAYOUTS) pagePart(`view-${view}`).onclick = () => state.push({ view });
    pagePart("theme").onclick = () => this.toggleTheme();
    pagePart("open-help").onclick = () => this.showHelp();
    this.types.onchange = () => state.push({ type: this.types.value });
    // A whole search is one step of the history.
    this.search.oninput = () =>
      state[state.text("search") ? "replace" : "push"]({ search: this.search.value });
  }

  /** @param {string} key */
  toggle(key) {
    const changesPaths = key === "inverted" || key === "processes";
    this.state.push({ [key]: this.state.toggle(key), ...(changesPaths && { zoom: null }) });
  }

  isDark() {
    const theme = this.state.text("theme");
    return theme === "dark" || (theme !== "light" && this.darkScheme.matches);
  }

  toggleTheme() {
    this.state.replace({ theme: this.isDark() ? "light" : "dark" });
  }

  showHelp() {
    /** @type {HTMLDialogElement} */ (pagePart("help")).showModal();
  }

  showSwitches() {
    const { state } = this;
    const layout = VIEW_LAYOUTS.find((view) => view === state.text("view")) ?? "both";
    const theme = this.isDark() ? "dark" : "light";
    if (document.documentElement.dataset.theme !== theme)
      document.documentElement.dataset.theme = theme;
    document.body.dataset.view = layout;
    for (const key of VIEW_SWITCHES)
      pagePart(`toggle-${key}`).setAttribute("aria-pressed", String(state.flag(key)));
    for (const view of VIEW_LAYOUTS)
      pagePart(`view-${view}`).setAttribute("aria-pressed", String(view === layout));
    if (this.search.value !== state.text("search")) this.search.value = state.text("search");
  }

  /** @param {import("./decode.js").Profile[]} profiles The one that is shown, then its base. */
  showWarnings(profiles) {
    const lines = profiles.flatMap(({ comments }, isBase) =>
      comments
        .filter((comment) => comment.startsWith(WARNING_PREFIX))
        .map((comment) => `Warning${isBase ? " (base)" : ""}: ${comment.slice(WARNING_PREFIX.length)}`),
    );
    pagePart("warnings").replaceChildren(...lines.map((line) => build("div", "", line)));
  }

  /** @param {import("./rows.js").Rows} rows */
  showSummary({ corpus, type, total, unfilteredTotal, hasNegatives }) {
    const { types, durationMs, startMs, comments, labelSets } = corpus.profiles[0];
    this.types.replaceChildren(
      ...types.map(({ name }) =>
        build("option", { value: name, selected: name === type.name }, name),
      ),
    );
    this.types.hidden = types.length < 2;
    pagePart("toggle-processes").hidden = !labelSets.some(({ process }) => process >= 0);
    const facts = [
      `${showAmount(total, type.unit)} ${type.name}`,
      total < unfilteredTotal * (1 - 1e-9) && `${showShare(total, unfilteredTotal)} of the profile`,
      durationMs > 0 && showAmount(durationMs, "milliseconds"),
      startMs > 0 &&
        new Date(startMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
      hasNegatives && "negative values are drawn by their magnitude",
    ];
    Object.assign(pagePart("summary"), {
      textContent: facts.filter(Boolean).join(" · "),
      title: comments.join("\n"),
    });
  }

  /**
   * @param {import("./rows.js").Rows | null} rows
   * @param {import("./state.js").StateChanges | null} swapped
   */
  showFilters(rows, swapped) {
    const { state } = this;
    /** @type {(text: string, changes: import("./state.js").StateChanges, className?: string) => HTMLElement} */
    const action = (text, changes, className = "") =>
      build(
        "button",
        { className, title: className && `Remove: ${text}`, onclick: () => state.push(changes) },
        build("span", "", text),
      );
    const items = [];
    for (const key of ["label", "hide"]) {
      for (const pair of state.list(key))
        items.push(
          action(
            key === "hide" ? `not ${pair}` : pair,
            { [key]: state.list(key).filter((item) => item !== pair) },
            "chip",
          ),
        );
    }
    const focus = state.text("focus");
    if (focus)
      items.push(
        action(
          `${state.flag("inverted") ? "callers" : "callees"} of ${focus}`,
          { focus: null, zoom: null },
          "chip",
        ),
      );
    const [span, baseSpan] = [state.range("span"), state.range("basespan")];
    if (span) items.push(action(describeSpan(span), { span: null }, "chip"));
    if (span && !rows?.hasBase)
      items.push(action("Use as base", { basespan: state.text("span"), span: null }));
    if (baseSpan) items.push(action(`base: ${describeSpan(baseSpan)}`, { basespan: null }, "chip"));
    if (rows?.hasBase) {
      const amount = `${showAmount(rows.baseTotal, rows.type.unit)} ${rows.type.name}`;
      const normalize = action("Normalize", { raw: state.toggle("raw") });
      normalize.setAttribute("aria-pressed", String(!state.flag("raw")));
      items.push(build("span", "muted", `Compared with a base of ${amount}`), normalize);
      const exchange = baseSpan
        ? span && { span: state.text("basespan"), basespan: state.text("span") }
        : swapped;
      if (exchange) items.push(action("Swap", exchange));
    }
    refill(pagePart("filters"), items);
  }
}

// The controls above the graph: switches, the search box, the sample type and the summary.

import { build, pagePart, showAmount, showShare } from "./display.js";
import { isLevelType } from "./sample_type.js";

export const VIEW_LAYOUTS = ["both", "graph", "table"];
const VIEW_SWITCHES = ["icicle", "inverted", "processes", "timeline"];
const WARNING_PREFIX = "warning: ";

export class Toolbar {
  /**
   * @param {import("./state.js").UrlState} state
   * @param {(type: string) => void} onType
   */
  constructor(state, onType) {
    this.state = state;
    this.search = /** @type {HTMLInputElement} */ (pagePart("search"));
    this.types = /** @type {HTMLSelectElement} */ (pagePart("type"));
    this.darkScheme = matchMedia("(prefers-color-scheme: dark)");
    this.darkScheme.addEventListener("change", () => state.onChange());
    for (const key of VIEW_SWITCHES) pagePart(`toggle-${key}`).onclick = () => this.toggle(key);
    for (const view of VIEW_LAYOUTS) pagePart(`view-${view}`).onclick = () => state.push({ view });
    pagePart("theme").onclick = () => this.toggleTheme();
    pagePart("open-help").onclick = () => this.showHelp();
    this.types.onchange = () => onType(this.types.value);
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
        .map(
          (comment) => `Warning${isBase ? " (base)" : ""}: ${comment.slice(WARNING_PREFIX.length)}`,
        ),
    );
    pagePart("warnings").replaceChildren(...lines.map((line) => build("div", "", line)));
  }

  /**
   * @param {string[]} names
   * @param {string | undefined} shown
   */
  showTypes(names, shown) {
    const options = [...new Set(names)].map((name) =>
      build("option", { value: name, selected: name === shown }, name),
    );
    if (!shown) options.unshift(build("option", { disabled: true, selected: true }, "Sample type"));
    this.types.replaceChildren(...options);
    this.types.hidden = options.length < 2;
  }

  /** @param {import("./rows.js").Rows} rows */
  showSummary({ corpus, type, total, unfilteredTotal, hasNegatives }) {
    const { durationMs, startMs, readMs, comments, labelSets } = corpus.profiles[0];
    const isLevel = isLevelType(type.name);
    const timeMs = isLevel ? readMs : startMs;
    pagePart("toggle-processes").hidden = !labelSets.some(({ process }) => process >= 0);
    const facts = [
      `${showAmount(total, type.unit)} ${type.name}`,
      total < unfilteredTotal * (1 - 1e-9) && `${showShare(total, unfilteredTotal)} of the profile`,
      !isLevel && durationMs > 0 && showAmount(durationMs, "milliseconds"),
      timeMs > 0 &&
        new Date(timeMs).toLocaleString(undefined, {
          dateStyle: "medium",
          timeStyle: isLevel ? "medium" : "short",
        }),
      hasNegatives && "negative values are drawn by their magnitude",
    ];
    Object.assign(pagePart("summary"), {
      textContent: facts.filter(Boolean).join(" · "),
      title: comments.join("\n"),
    });
  }
}

// Beside the table: the selected function's calls and source lines, and the labels.

import { build, buildChange, pagePart, refill, showAmount, showShare, withBar } from "./display.js";
import { createSourcePane } from "./source_pane.js";
import { sumCalls, sumLines } from "./totals.js";

const DETAIL_TABS = ["calls", "source", "labels"];
const DETAIL_LIST_FIRST = 50;
const DETAIL_LIST_MORE = 500;
const LEADING_LABEL_KEYS = ["comm", "thread_comm"];

export class DetailPane {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
    /** @type {ReturnType<typeof createSourcePane> | null} */
    this.sourcePane = null;
    for (const tab of DETAIL_TABS) pagePart(`tab-${tab}`).onclick = () => state.push({ tab });
    /** @type {Map<string, number>} How far each list has been opened. */
    this.listLengths = new Map();
  }

  /**
   * The first of a list, and a button for the others.
   * @template T
   * @param {string} name
   * @param {T[]} items
   * @param {(item: T) => HTMLElement} buildItem
   * @param {number} from
   * @returns {HTMLElement[]}
   */
  buildList(name, items, buildItem, from = 0) {
    if (!items.length) return [build("p", "list-note muted", "none")];
    const end = this.listLengths.get(name) ?? DETAIL_LIST_FIRST;
    const shown = items.slice(from, end).map(buildItem);
    if (end >= items.length) return shown;
    const more = build("button", "item more", `and ${items.length - end} more…`);
    more.onclick = () => {
      this.listLengths.set(name, end + DETAIL_LIST_MORE);
      const next = this.buildList(name, items, buildItem, end);
      more.replaceWith(...next);
      (next[0].querySelector("button") ?? next[0]).focus();
    };
    return [...shown, more];
  }

  /**
   * @param {import("./rows.js").Rows} rows
   * @param {import("./totals.js").FunctionTotal | undefined} entry
   * @param {boolean} hasSource
   */
  show(rows, entry, hasSource) {
    const shown = DETAIL_TABS.find((tab) => tab === this.state.text("tab")) ?? "calls";
    for (const tab of DETAIL_TABS) {
      pagePart(`tab-${tab}`).setAttribute("aria-pressed", String(tab === shown));
      pagePart(tab).hidden = tab !== shown || (tab !== "labels" && !entry);
    }
    const name = entry ? rows.corpus.names[entry.fn] : "";
    Object.assign(pagePart("detail-name"), {
      textContent: name,
      title: name,
      hidden: shown === "labels",
    });
    Object.assign(pagePart("focus"), {
      hidden: shown === "labels" || !entry,
      onclick: () => this.state.push({ focus: name, zoom: null }),
    });
    if (shown === "labels") return this.showLabels(rows);
    if (!entry) return;
    if (shown === "calls") return this.showCalls(rows, entry);
    const formatValue = (/** @type {number} */ value) => showAmount(value, rows.type.unit);
    this.sourcePane ??= createSourcePane(pagePart("source"));
    this.sourcePane.show({
      functionName: name,
      files: sumLines(rows, entry.fn),
      total: rows.total,
      formatValue,
      hasSource,
    });
  }

  /**
   * @param {import("./rows.js").Rows} rows
   * @param {import("./totals.js").FunctionTotal} entry
   */
  showCalls(rows, entry) {
    const buildCall = (/** @type {import("./totals.js").CallTotal} */ { fn, value, tallies }) => {
      const name = rows.corpus.names[fn];
      return build(
        "button",
        { className: "item", title: name, onclick: () => this.state.push({ fn: name }) },
        withBar(build("span", "percent", showShare(value, rows.total)), value / entry.total),
        rows.comparison
          ? build("span", "change", buildChange(rows.comparison.judge([tallies])[0]))
          : "",
        build("span", "item-name", name),
      );
    };
    const sections = sumCalls(rows, entry.fn).map((calls, index) =>
      build(
        "section",
        "",
        build("h3", "", index ? "Callees" : "Callers"),
        ...this.buildList(`calls ${index} ${entry.fn}`, calls, buildCall),
      ),
    );
    refill(pagePart("calls"), sections);
  }

  /**
   * @param {string} parameter
   * @param {string} pair
   * @param {string} title
   * @param {(Node | string)[]} children
   */
  buildLabelToggle(parameter, pair, title, ...children) {
    const others = (/** @type {string} */ key) =>
      this.state.list(key).filter((item) => item !== pair);
    const isOn = this.state.list(parameter).includes(pair);
    const button = build("button", { className: `item ${parameter}`, title }, ...children);
    button.setAttribute("aria-pressed", String(isOn));
    button.onclick = () =>
      this.state.push({
        label: others("label"),
        hide: others("hide"),
        [parameter]: [...others(parameter), ...(isOn ? [] : [pair])],
      });
    return button;
  }

  /** @param {import("./rows.js").Rows} rows */
  showLabels(rows) {
    const rank = (/** @type {string} */ key) =>
      LEADING_LABEL_KEYS.includes(key) ? ` ${key}` : key;
    const keys = [...rows.labelTotals].sort(([a], [b]) => (rank(a) < rank(b) ? -1 : 1));
    /** @type {(entry: [string, import("./rows.js").LabelTotals]) => HTMLElement} */
    const buildKey = ([key, { whole, isFiltered, values }]) => {
      const sorted = [...values].sort((a, b) => b[1] - a[1]);
      const items = this.buildList(`label ${key}`, sorted, ([value, sum]) => {
        const pair = `${key}=${value}`;
        const share = withBar(build("span", "percent", showShare(sum, whole)), sum / whole);
        const only = this.buildLabelToggle(
          "label",
          pair,
          `Keep ${pair}`,
          share,
          build("span", "item-name", value),
        );
        return build(
          "div",
          "label-row",
          only,
          this.buildLabelToggle("hide", pair, `Hide ${pair}`, "hide"),
        );
      });
      const heading = isFiltered ? `${key}, before its own filter` : key;
      return build("section", "", build("h3", "", heading), ...items);
    };
    refill(
      pagePart("labels"),
      keys.length
        ? this.buildList("keys", keys, buildKey)
        : [build("p", "list-note muted", "These samples have no labels.")],
    );
  }
}

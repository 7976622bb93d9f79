// The table of functions.

import {
  build,
  buildChange,
  lastPathPart,
  pagePart,
  refill,
  showAmount,
  showShare,
  withBar,
} from "./display.js";

/**
 * @typedef {import("./totals.js").FunctionTotal} TableEntry
 * @typedef {object} TableColumn
 * @property {string} key
 * @property {string} title
 * @property {string} className
 * @property {(entry: TableEntry) => number | string} rank Numbers go down at first, and text goes up.
 * @property {(entry: TableEntry, cell: HTMLElement) => void} fill
 */

const TABLE_ROW_HEIGHT = 22;
const TABLE_PAGE_ROWS = 50;
/** Ever narrower arrangements of a row, which function_table.css defines. None cuts a number. */
const TABLE_FITS = ["wide", "no-library", "stacked", "split", "paired"];

/**
 * @param {import("./rows.js").Rows} rows
 * @param {boolean} isZoomed
 * @returns {TableColumn[]}
 */
function tableColumns(rows, isZoomed) {
  const { corpus, total, type, comparison } = rows;
  /** @type {(key: "self" | "total", baseKey: "baseSelf" | "baseTotal", title: string) => TableColumn} */
  const share = (key, baseKey, title) => ({
    key,
    title,
    className: "share",
    rank: (entry) => entry[key],
    fill(entry, cell) {
      const amount = build("span", "amount", showAmount(entry[key], type.unit));
      withBar(cell, entry[key] / total);
      if (comparison?.isRaw)
        cell.append(build("span", "before", `${showAmount(entry[baseKey], type.unit)} → `), amount);
      else cell.append(amount, build("span", "percent", showShare(entry[key], total)));
    },
  });
  const changes = comparison?.ofFunctions(rows);
  /** @type {(key: "self" | "total", title: string) => TableColumn} */
  const changed = (key, title) => {
    const changeOf = (/** @type {TableEntry} */ { fn }) =>
      changes?.get(fn)?.[key] ?? { percent: 0, isNoise: null };
    return {
      key: `${key}-change`,
      title,
      className: "change",
      // Every change within noise ranks below those beyond it.
      rank(entry) {
        const { percent, isNoise } = changeOf(entry);
        return isNoise ? -1 / (1 + Math.abs(percent)) : Math.abs(percent);
      },
      fill: (entry, cell) => cell.append(buildChange(changeOf(entry))),
    };
  };
  /** @type {(key: string, title: string, text: (entry: TableEntry) => string) => TableColumn} */
  const named = (key, title, text) => ({
    key,
    title,
    className: key,
    rank: text,
    fill: (entry, cell) => cell.append((cell.title = text(entry))),
  });
  return [
    ...(comparison ? [changed("self", "Δ Self"), changed("total", "Δ Total")] : []),
    share("self", "baseSelf", "Self"),
    share("total", "baseTotal", "Total"),
    named("name", isZoomed ? "Function, in the zoom" : "Function", ({ fn }) => corpus.names[fn]),
    named("library", "Library", ({ fn }) =>
      lastPathPart(corpus.frames[corpus.frameOfFunction[fn]].library),
    ),
  ];
}

export class FunctionTable {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
    this.scroller = pagePart("functions");
    this.body = pagePart("function-rows");
    /** @type {TableColumn[]} */
    this.columns = [];
    /** @type {TableEntry[]} In the order shown. */
    this.entries = [];
    /** @type {string[]} */
    this.names = [];
    /** @type {number | undefined} */
    this.selected = undefined;
    this.scroller.addEventListener("scroll", () => {
      const { scrollTop, clientHeight, scrollHeight } = this.scroller;
      if (scrollTop + 2 * clientHeight > scrollHeight)
        this.extend(this.body.children.length + TABLE_PAGE_ROWS);
    });
    this.fittedWidth = 0;
    new ResizeObserver(() => {
      if (this.scroller.clientWidth !== this.fittedWidth) this.fit(TABLE_FITS[0]);
    }).observe(this.scroller);
    this.scroller.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.move(step);
    });
  }

  /**
   * @param {import("./rows.js").Rows} rows
   * @param {TableEntry[]} entries
   * @param {boolean} isZoomed
   */
  show(rows, entries, isZoomed) {
    this.columns = tableColumns(rows, isZoomed);
    this.names = rows.corpus.names;
    const sort = this.state.text("sort");
    const column =
      this.columns.find(({ key }) => key === sort.replace(/^-/, "")) ??
      this.columns[rows.comparison?.leadsWithTotal ? 1 : 0];
    const isText = column.className === column.key;
    const sign = isText === sort.startsWith("-") ? -1 : 1;
    this.entries = entries
      .map((entry) => ({ entry, rank: column.rank(entry) }))
      .sort((a, b) =>
        a.rank === b.rank ? b.entry.total - a.entry.total : a.rank < b.rank ? -sign : sign,
      )
      .map(({ entry }) => entry);

    const heads = this.columns.map(({ key, title, className }) => {
      const next = key === column.key && !sort.startsWith("-") ? `-${key}` : key;
      const head = build(
        "th",
        className,
        build("button", { onclick: () => this.state.push({ sort: next }) }, title),
      );
      if (key === column.key) head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      return head;
    });
    refill(pagePart("function-heads"), heads);
    pagePart("no-functions").hidden = entries.length > 0;
    this.body.replaceChildren();
    this.scroller.scrollTop = 0;
    this.scroller.dataset.fit = TABLE_FITS[0];
    this.scroller.style.setProperty("--figures", String(this.columns.length - 2));
    this.extend(Math.max(TABLE_PAGE_ROWS, Math.ceil(innerHeight / TABLE_ROW_HEIGHT)));
  }

  /** @param {number} count How many rows are to exist. */
  extend(count) {
    for (const entry of this.entries.slice(this.body.children.length, count)) {
      const cells = this.columns.map(({ className, fill }) => {
        const cell = build("td", className);
        fill(entry, cell);
        return cell;
      });
      const name = this.names[entry.fn];
      const row = build("tr", entry.fn === this.selected ? "selected" : "", ...cells);
      row.onclick = () => this.state.push({ fn: name });
      row.ondblclick = () => this.state.push({ focus: name, zoom: null });
      this.body.append(row);
    }
    this.fit(this.scroller.dataset.fit);
  }

  /**
   * Takes the first arrangement in which the rows fit the pane.
   * @param {string | undefined} widest
   */
  fit(widest) {
    const { scroller } = this;
    for (const fit of TABLE_FITS.slice(Math.max(0, TABLE_FITS.indexOf(widest ?? "")))) {
      scroller.dataset.fit = fit;
      if (scroller.scrollWidth <= scroller.clientWidth) break;
    }
    this.fittedWidth = scroller.clientWidth;
  }

  /** @param {number | undefined} fn */
  select(fn) {
    this.selected = fn;
    [...this.body.children].forEach((row, index) =>
      row.classList.toggle("selected", this.entries[index].fn === fn),
    );
  }

  /** @param {number} step */
  move(step) {
    if (!this.entries.length) return;
    const from = this.entries.findIndex(({ fn }) => fn === this.selected);
    const index = Math.max(0, Math.min(this.entries.length - 1, from + step));
    this.extend(index + 2);
    this.state.replace({ fn: this.names[this.entries[index].fn] });
    this.body.children[index].scrollIntoView({ block: "nearest" });
  }
}

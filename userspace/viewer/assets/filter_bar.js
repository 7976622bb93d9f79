// The line above the graph that names all that narrows it, and what it is compared with.

import { build, pagePart, refill, showAmount, showShare } from "./display.js";
import { isLevelType } from "./sample_type.js";
import { threadsOf, threadTitle } from "./threads.js";

/**
 * @typedef {import("./state.js").StateChanges} BarChanges
 *
 * @typedef {object} BarSubject What applies, which the URL alone does not tell.
 * @property {import("./rows.js").Rows | null} rows
 * @property {import("./rows.js").Side | null} side
 * @property {import("./rows.js").Side | null} baseSide
 */

/**
 * @param {import("./decode.js").Profile} profile
 * @param {import("./rows.js").Span} span
 */
function describeSpan(profile, { from, to, thread }) {
  const times = `${(from / 1000).toFixed(3)} to ${(to / 1000).toFixed(3)} s`;
  return thread ? `${times}, ${threadTitle(threadsOf(profile).list, thread)}` : times;
}

/** @type {(a: import("./rows.js").Span, b: import("./rows.js").Span) => boolean} */
const spansOverlap = (a, b) =>
  a.from < b.to && b.from < a.to && (!a.thread || !b.thread || a.thread === b.thread);

/** @param {import("./rows.js").Rows | null} rows */
function buildEstimate(rows) {
  if (!rows?.estimatedTotal) return [];
  const share = showShare(rows.estimatedTotal, rows.total + rows.baseTotal);
  const reason = `each sample counts as the mean ${rows.type.name} of its stack`;
  return [build("span", "caution", `${share} is estimated: ${reason}.`)];
}

export class FilterBar {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
  }

  /**
   * @param {string} text
   * @param {BarChanges} changes
   */
  action(text, changes) {
    return build("button", { onclick: () => this.state.push(changes) }, build("span", "", text));
  }

  /**
   * @param {string} text
   * @param {BarChanges} undo
   */
  chip(text, undo) {
    return Object.assign(this.action(text, undo), { className: "chip", title: `Remove: ${text}` });
  }

  /**
   * @param {import("./origin.js").Origin} origin
   * @param {BarSubject} subject
   */
  show(origin, subject) {
    const remarks = (origin.remarks?.() ?? []).map(({ text, undo }) =>
      undo ? this.chip(text, undo) : build("span", "caution", text),
    );
    refill(pagePart("filters"), [
      ...remarks,
      ...this.buildFilters(),
      ...this.buildSpans(subject),
      ...buildEstimate(subject.rows),
      ...this.buildComparison(origin, subject),
    ]);
  }

  buildFilters() {
    const { state } = this;
    const chips = ["label", "hide"].flatMap((key) =>
      state.list(key).map((pair) => {
        const others = state.list(key).filter((item) => item !== pair);
        return this.chip(key === "hide" ? `not ${pair}` : pair, { [key]: others });
      }),
    );
    const focus = state.text("focus");
    const side = state.flag("inverted") ? "callers" : "callees";
    if (focus) chips.push(this.chip(`${side} of ${focus}`, { focus: null, zoom: null }));
    return chips;
  }

  /**
   * The table alone has no breadcrumbs to leave a zoom by.
   * @param {string} name
   */
  addZoom(name) {
    pagePart("filters").prepend(this.chip(`zoom: ${name}`, { zoom: null }));
  }

  /** @param {BarSubject} subject */
  buildSpans({ side, baseSide }) {
    if (!side) return [];
    const span = side.isOutside ? null : side.span;
    const items = [];
    if (span) items.push(this.chip(describeSpan(side.profile, span), { span: null }));
    if (span && !baseSide)
      items.push(this.action("Use as base", { basespan: this.state.text("span"), span: null }));
    if (!baseSide?.span) return items;
    if (!span) items.push(build("span", "muted", "The rest of the profile, against"));
    items.push(this.chip(`base: ${describeSpan(side.profile, baseSide.span)}`, { basespan: null }));
    if (span && spansOverlap(span, baseSide.span))
      items.push(build("span", "caution", "The two spans overlap, so changes look smaller."));
    return items;
  }

  /**
   * @param {import("./origin.js").Origin} origin
   * @param {BarSubject} subject
   */
  buildComparison(origin, { rows, side, baseSide }) {
    if (!rows || !baseSide) return [];
    const { state } = this;
    const swapped = baseSide.span
      ? !side?.isOutside && { span: state.text("basespan"), basespan: state.text("span") }
      : origin.swapped();
    const swap = swapped ? [this.action("Swap", swapped)] : [];
    const { comparison, baseProblem, baseTotal, type } = rows;
    if (!comparison)
      return [
        build("span", "caution", `There is nothing to compare with: ${baseProblem}.`),
        ...swap,
      ];

    const facts = [
      `Compared with a base of ${showAmount(baseTotal, type.unit)} ${type.name}`,
      !comparison.showsAmounts &&
        (comparison.isRaw ? "changes are in percent of that" : "changes are in points of share"),
      comparison.knowsNoise ? "~ is within noise" : "noise is not known",
    ].filter(Boolean);
    const key = isLevelType(type.name) ? "shares" : "raw";
    const normalize = this.action("Normalize", { [key]: state.toggle(key) });
    normalize.setAttribute("aria-pressed", String(!comparison.isRaw));
    return [build("span", "muted", facts.join(" · ")), normalize, ...swap];
  }
}

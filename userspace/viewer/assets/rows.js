// The samples that pass the filters, from the profile and from its base, in one table.

import { Comparison } from "./comparison.js";
import { chooseType, isHeapType, isLevelType, typeMismatch } from "./sample_type.js";
import { isThreadChosen, threadsOf } from "./threads.js";

/**
 * @typedef {import("./decode.js").Corpus} Corpus
 * @typedef {import("./decode.js").Profile} Profile
 * @typedef {import("./decode.js").LabelSet} LabelSet
 * @typedef {{from: number, to: number, thread: string | null}} Span Milliseconds since the start.
 * @typedef {{whole: number, isFiltered: boolean, values: Map<string, number>}} LabelTotals The sums
 *   of one key's values, and of all samples, under every filter but that key's own.
 *
 * @typedef {object} Side
 * @property {Profile} profile
 * @property {Span | null} span
 * @property {boolean} [isOutside] Takes what is not in the span.
 *
 * @typedef {object} RowFilter
 * @property {string} type The name of the sample type.
 * @property {string[]} only KEY=VALUE. A sample needs one of the values of each key.
 * @property {string[]} without KEY=VALUE.
 * @property {boolean} isRaw Whether the base keeps its own total.
 * @property {boolean} scalesLevel The opposite, for a level.
 *
 * @typedef {object} Rows
 * @property {Corpus} corpus
 * @property {{name: string, unit: string}} type
 * @property {number} count
 * @property {Int32Array} start
 * @property {Int32Array} end
 * @property {Int32Array} process
 * @property {Int32Array} sample Its index in the profile or in the base.
 * @property {Float64Array} value 0 in a row of the base.
 * @property {Float64Array} base 0 in a row of the profile.
 * @property {number} total Of magnitudes.
 * @property {number} baseTotal
 * @property {number} estimatedTotal Of both totals, what spans have shared out by count.
 * @property {number} unfilteredTotal
 * @property {Comparison | null} comparison
 * @property {string} baseProblem Why a base that was asked for gives no comparison.
 * @property {boolean} hasNegatives
 * @property {Map<string, LabelTotals>} labelTotals By key.
 */

/**
 * The keys whose filters refuse a label set.
 * @param {LabelSet} labels
 * @param {RowFilter} filter
 */
function refusingKeys(labels, filter) {
  const keyOf = (/** @type {string} */ pair) => pair.split("=", 1)[0];
  const pairs = labels.pairs.map((pair) => pair.join("="));
  const keys = new Set(filter.only.map(keyOf));
  for (const pair of filter.only) if (pairs.includes(pair)) keys.delete(keyOf(pair));
  for (const pair of filter.without) if (pairs.includes(pair)) keys.add(keyOf(pair));
  return [...keys];
}

/**
 * @param {Profile} profile
 * @param {string} type
 */
function valuesOfType(profile, type) {
  return profile.values[profile.types.findIndex(({ name }) => name === type)];
}

/**
 * Each sample's value, cut to the share of its moments that lie in the span. Samples whose times
 * were lost are in no span. `estimated` holds the part of each value that is a guess: a moment has
 * no value of its own, so it gets its sample's mean, though periods and waits vary.
 * @param {Side} side
 * @param {string} type
 */
function valuesInSpan({ profile, span, isOutside = false }, type) {
  const values = valuesOfType(profile, type);
  const estimated = new Float64Array(span ? values.length : 0);
  if (!span) return { kept: values.slice(), estimated };
  const all = new Uint32Array(values.length);
  const taken = new Uint32Array(values.length);
  const { list, ofLabelSet } = threadsOf(profile);
  const isChosen = list.map((thread) => isThreadChosen(thread, span.thread));
  profile.momentSample.forEach((sample, i) => {
    const timeMs = profile.momentMs[i];
    const isInside =
      timeMs >= span.from && timeMs < span.to && isChosen[ofLabelSet[profile.labels[sample]]];
    all[sample]++;
    if (isInside !== isOutside) taken[sample]++;
  });
  const counts = valuesOfType(profile, "samples") ?? all;
  const kept = values.map((value, sample) => {
    if (!taken[sample]) return 0;
    const count = Math.max(all[sample], counts[sample]);
    const part = (value * taken[sample]) / count;
    const isEven = type === "cpu" || value === count || value === count * profile.period;
    if (taken[sample] < count && !isEven) estimated[sample] = Math.abs(part);
    return part;
  });
  return { kept, estimated };
}

/**
 * @param {Side} side
 * @param {RowFilter} filter
 * @param {string} type
 */
function filterSide(side, filter, type) {
  const { profile, span, isOutside } = side;
  const refusals = profile.labelSets.map((labels) => refusingKeys(labels, filter));
  const setTotals = new Float64Array(refusals.length);
  const { kept, estimated } = valuesInSpan(side, type);
  let total = 0;
  for (let sample = 0; sample < kept.length; sample++) {
    const set = profile.labels[sample];
    setTotals[set] += Math.abs(kept[sample]);
    if (refusals[set].length) kept[sample] = 0;
    total += Math.abs(kept[sample]);
  }
  const durationMs = span && !isOutside ? span.to - span.from : profile.durationMs;
  const estimatedTotal = estimated.reduce((sum, part, sample) => sum + (kept[sample] && part), 0);
  return { profile, durationMs, kept, total, estimatedTotal, refusals, setTotals };
}

/** @typedef {ReturnType<typeof filterSide>} FilteredSide */

/**
 * @param {Rows} rows
 * @param {FilteredSide} side
 * @param {Float64Array} column
 */
function appendRows(rows, { profile, kept }, column) {
  for (let sample = 0; sample < kept.length; sample++) {
    if (!kept[sample]) continue;
    const row = rows.count++;
    rows.start[row] = profile.start[sample];
    rows.end[row] = profile.end[sample];
    rows.process[row] = profile.labelSets[profile.labels[sample]].process;
    rows.sample[row] = sample;
    rows.hasNegatives ||= kept[sample] < 0;
    column[row] = kept[sample];
  }
}

/** @param {FilteredSide} side */
function sumLabels({ profile, total, setTotals, refusals }) {
  /** @type {Rows["labelTotals"]} */
  const totals = new Map();
  profile.labelSets.forEach(({ pairs }, set) => {
    for (const [key, value] of pairs) {
      if (!setTotals[set] || refusals[set].some((refusing) => refusing !== key)) continue;
      const sums = totals.get(key) ?? { whole: total, isFiltered: false, values: new Map() };
      sums.values.set(value, (sums.values.get(value) ?? 0) + setTotals[set]);
      totals.set(key, sums);
    }
  });
  refusals.forEach((keys, set) => {
    const sums = keys.length === 1 && setTotals[set] && totals.get(keys[0]);
    if (sums) Object.assign(sums, { whole: sums.whole + setTotals[set], isFiltered: true });
  });
  return totals;
}

/** @type {(filter: RowFilter, type: {name: string}) => boolean} */
const comparesRaw = (filter, { name }) => (isLevelType(name) ? !filter.scalesLevel : filter.isRaw);

/**
 * The base's samples, or why it has none to compare with.
 * @param {Profile} profile
 * @param {Side} baseSide
 * @param {RowFilter} filter
 * @param {Rows["type"]} type
 */
function filterBase(profile, baseSide, filter, type) {
  const mismatch = typeMismatch(profile, baseSide.profile, type);
  if (mismatch) return mismatch;
  const base = filterSide(baseSide, filter, type.name);
  if (base.total || (isHeapType(type.name) && comparesRaw(filter, type))) return base;
  return base.setTotals.some(Boolean)
    ? "no sample of the base passes these filters"
    : `the base has no ${type.name}`;
}

/**
 * @param {Corpus} corpus
 * @param {Side} side
 * @param {Side | null} baseSide
 * @param {RowFilter} filter An unknown type stands for the profile's own choice.
 */
export function selectRows(corpus, side, baseSide, filter) {
  const type = chooseType(side.profile, baseSide?.profile, filter.type, filter.isRaw);
  if (!type) throw new Error("This profile has no samples.");
  if (isLevelType(type.name) && side.profile.readMs < 0)
    throw new Error(`This profile has no reading of ${type.name}.`);
  const shown = filterSide(side, filter, type.name);
  const found = baseSide && filterBase(side.profile, baseSide, filter, type);
  const base = typeof found === "string" ? null : found;
  const capacity = shown.kept.length + (base?.kept.length ?? 0);
  /** @type {Rows} */
  const rows = {
    corpus,
    type,
    count: 0,
    start: new Int32Array(capacity),
    end: new Int32Array(capacity),
    process: new Int32Array(capacity),
    sample: new Int32Array(capacity),
    value: new Float64Array(capacity),
    base: new Float64Array(capacity),
    total: shown.total,
    baseTotal: base?.total ?? 0,
    estimatedTotal: shown.estimatedTotal + (base?.estimatedTotal ?? 0),
    unfilteredTotal: valuesOfType(side.profile, type.name).reduce(
      (sum, value) => sum + Math.abs(value),
      0,
    ),
    comparison: null,
    baseProblem: typeof found === "string" ? found : "",
    hasNegatives: false,
    labelTotals: sumLabels(shown),
  };
  appendRows(rows, shown, rows.value);
  if (!base) return rows;
  appendRows(rows, base, rows.base);
  rows.comparison = new Comparison(rows, [base, shown], comparesRaw(filter, type));
  return rows;
}

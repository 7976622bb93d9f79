// The samples that pass the filters, from the profile and from its base, in one table.

/**
 * @typedef {import("./decode.js").Corpus} Corpus
 * @typedef {import("./decode.js").Profile} Profile
 * @typedef {import("./decode.js").LabelSet} LabelSet
 * @typedef {{from: number, to: number, tid: number | null}} Span Milliseconds since the start.
 * @typedef {{profile: Profile, span: Span | null}} Side
 *
 * @typedef {object} RowFilter
 * @property {string} type The name of the sample type.
 * @property {string[]} only KEY=VALUE. A sample needs one of the values of each key.
 * @property {string[]} without KEY=VALUE.
 * @property {boolean} isRaw Whether the base keeps its own total.
 *
 * @typedef {object} Rows
 * @property {Corpus} corpus
 * @property {{name: string, unit: string}} type
 * @property {number} count
 * @property {Int32Array} start
 * @property {Int32Array} end
 * @property {Int32Array} process
 * @property {Float64Array} value 0 in a row of the base.
 * @property {Float64Array} base Scaled. 0 in a row of the profile.
 * @property {number} total Of magnitudes.
 * @property {number} baseTotal Before scaling.
 * @property {number} unfilteredTotal
 * @property {boolean} hasBase
 * @property {boolean} hasNegatives
 * @property {Map<string, Map<string, number>>} labelTotals By key and value, under the other keys' filters.
 */

/**
 * @param {LabelSet} labels
 * @param {string} key
 */
export function labelValue(labels, key) {
  return labels.pairs.find((pair) => pair[0] === key)?.[1];
}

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
  const index = profile.types.findIndex(({ name }) => name === type);
  if (index >= 0) return profile.values[index];
  const names = profile.types.map(({ name }) => name).join(", ");
  throw new Error(`The base has no sample type "${type}". It has: ${names}.`);
}

/**
 * Each sample's value, cut to the share of its moments that lie in the span.
 * @param {Side} side
 * @param {string} type
 */
function valuesInSpan({ profile, span }, type) {
  const values = valuesOfType(profile, type);
  if (!span || !profile.momentMs.length) return values;
  const all = new Uint32Array(values.length);
  const inside = new Uint32Array(values.length);
  const isThread = profile.labelSets.map(
    (set) => span.tid === null || Number(labelValue(set, "tid") ?? 0) === span.tid,
  );
  profile.momentSample.forEach((sample, i) => {
    const timeMs = profile.momentMs[i];
    all[sample]++;
    if (timeMs >= span.from && timeMs < span.to && isThread[profile.labels[sample]])
      inside[sample]++;
  });
  return values.map((value, sample) =>
    inside[sample] ? (value * inside[sample]) / all[sample] : 0,
  );
}

/**
 * Returns the magnitude of all that it appended.
 * @param {Rows} rows
 * @param {Side} side
 * @param {RowFilter} filter
 * @param {Float64Array} column
 */
function appendRows(rows, side, filter, column) {
  const { profile } = side;
  const values = valuesInSpan(side, filter.type);
  const refusals = profile.labelSets.map((labels) => refusingKeys(labels, filter));
  const setTotals = new Float64Array(refusals.length);
  let total = 0;
  for (let sample = 0; sample < values.length; sample++) {
    const set = profile.labels[sample];
    setTotals[set] += Math.abs(values[sample]);
    if (!values[sample] || refusals[set].length) continue;
    const row = rows.count++;
    rows.start[row] = profile.start[sample];
    rows.end[row] = profile.end[sample];
    rows.process[row] = profile.labelSets[set].process;
    column[row] = values[sample];
    total += Math.abs(values[sample]);
  }
  if (column === rows.value) rows.labelTotals = sumLabels(profile.labelSets, setTotals, refusals);
  return total;
}

/**
 * @param {LabelSet[]} labelSets
 * @param {Float64Array} setTotals
 * @param {string[][]} refusals
 */
function sumLabels(labelSets, setTotals, refusals) {
  /** @type {Rows["labelTotals"]} */
  const totals = new Map();
  labelSets.forEach(({ pairs }, set) => {
    for (const [key, value] of pairs) {
      if (!setTotals[set] || refusals[set].some((refusing) => refusing !== key)) continue;
      const values = totals.get(key) ?? new Map();
      totals.set(key, values.set(value, (values.get(value) ?? 0) + setTotals[set]));
    }
  });
  return totals;
}

/**
 * @param {Corpus} corpus
 * @param {Side} side
 * @param {Side | null} baseSide
 * @param {RowFilter} filter An unknown type stands for the profile's own choice.
 */
export function selectRows(corpus, side, baseSide, filter) {
  const { types, shownType } = side.profile;
  const type = types.find(({ name }) => name === filter.type) ?? types[shownType];
  if (!type) throw new Error("This profile has no samples.");
  const capacity = side.profile.start.length + (baseSide?.profile.start.length ?? 0);
  /** @type {Rows} */
  const rows = {
    corpus,
    type,
    count: 0,
    start: new Int32Array(capacity),
    end: new Int32Array(capacity),
    process: new Int32Array(capacity),
    value: new Float64Array(capacity),
    base: new Float64Array(capacity),
    total: 0,
    baseTotal: 0,
    unfilteredTotal: valuesOfType(side.profile, type.name).reduce(
      (sum, value) => sum + Math.abs(value),
      0,
    ),
    hasBase: baseSide !== null,
    hasNegatives: false,
    labelTotals: new Map(),
  };
  const typed = { ...filter, type: type.name };
  rows.total = appendRows(rows, side, typed, rows.value);
  rows.hasNegatives = rows.value.some((value) => value < 0);
  if (baseSide) rows.baseTotal = appendRows(rows, baseSide, typed, rows.base);
  if (rows.baseTotal && !filter.isRaw)
    rows.base = rows.base.map((value) => (value * rows.total) / rows.baseTotal);
  return rows;
}

// Whether chance or the machine's load explains a change. It follows report/noise.c and
// report/count_tests.c, which give the reasons: change them together.

import { isHeapType } from "./sample_type.js";

const NOISE_LEVEL = 0.01;
const NOISE_MIN_SAMPLES = 5;
const WAIT_JITTER_NS = 1e6;
const STALL_NS = 5e6;
const SAMPLED_WAIT_SPREAD = 2;
const WAIT_MAX_WEIGHT_NS = 4e8;
const LIKE_LOAD = 0.9;
const LIKE_DURATION = 0.02;
const EXACT_MAX_VARIANCE = 1e4;
const EXACT_MAX_STEPS = 2000;

/**
 * @typedef {object} NoiseTally Sums over the samples of a row.
 * @property {number} value
 * @property {number} queued The part that threads waited for a CPU.
 * @property {number} waited The part that they waited for anything else.
 * @property {number} exposed The part of `waited` that other threads' queued time can have filled.
 * @property {number} tickVariance
 * @property {number} waitVariance
 * @property {number} kept The part of a heap's level that the base holds too, at least.
 * @property {number} keptVariance
 *
 * @typedef {object} NoiseInput One side of a comparison.
 * @property {{name: string, unit: string}[]} types
 * @property {Float64Array[]} values By type, then by sample.
 * @property {number} typeIndex
 * @property {{name: string, unit: string}} periodType
 * @property {number} period
 * @property {number} durationNs
 * @property {(sample: number) => string | undefined} stateOf Its label `state`.
 * @property {(sample: number) => string | undefined} threadOf Its label `tid`.
 * @property {boolean} [isBridged] It has all allocations since the base's reading of the levels.
 * @property {(sample: number) => boolean} kept Whether it passes the filters.
 *
 * @typedef {object} NoiseModel
 * @property {"unknown" | "sampled" | "counted" | "timed"} source
 * @property {Float64Array} values
 * @property {Float64Array | undefined} counts
 * @property {Float64Array | undefined} offCpu
 * @property {{partners: Float64Array | undefined, countsBytes: boolean} | null} heap `partners` are
 *   the objects of the type's bytes, or the bytes of its objects.
 * @property {Float64Array | undefined} allocated For a level, what was allocated since the base.
 * @property {(sample: number) => boolean} isQueued
 * @property {(sample: number) => number} othersQueued The queued time of all other threads.
 * @property {number} period
 * @property {boolean} samplesWaits
 * @property {boolean} hasOnlyQueued
 * @property {number} durationNs
 *
 * @typedef {{whole: NoiseTally, durationNs: number, tickWeight: number}} NoiseSide
 */

/** @param {number} x Not negative. */
function errorFunctionTail(x) {
  if (x < 2) {
    let sum = x;
    for (let n = 1, term = x; n < 50; n++) sum += term *= (2 * x * x) / (2 * n + 1);
    return 1 - (2 * Math.exp(-x * x) * sum) / Math.sqrt(Math.PI);
  }
  let fraction = x;
  for (let n = 60; n > 0; n--) fraction = x + n / 2 / fraction;
  return Math.exp(-x * x) / Math.sqrt(Math.PI) / fraction;
}

/**
 * The two-sided p-value of `count`.
 * @param {(k: number) => [number, number]} stepRatio P(k + 1) / P(k), as a fraction.
 * @param {number} count
 * @param {number} mean
 * @param {number} variance
 */
function testCount(stepRatio, count, mean, variance) {
  if (variance > EXACT_MAX_VARIANCE)
    return errorFunctionTail(Math.max(0, Math.abs(count - mean) - 0.5) / Math.sqrt(2 * variance));
  if (!(variance > 0)) return 1;
  const start = Math.round(mean);
  let [all, atLeast, atMost] = [1, Number(start >= count), Number(start <= count)];
  for (const direction of [-1, 1]) {
    for (let step = 1, term = 1; step < EXACT_MAX_STEPS && term > 1e-40; step++) {
      const k = start + direction * step;
      const [above, below] = stepRatio(direction > 0 ? k - 1 : k);
      if (above <= 0 || below <= 0) break;
      term *= direction > 0 ? above / below : below / above;
      all += term;
      if (k >= count) atLeast += term;
      if (k <= count) atMost += term;
    }
  }
  return Math.min(1, (2 * Math.min(atLeast, atMost)) / all);
}

/**
 * Fisher's test.
 * @param {number[]} counts Whole numbers.
 * @param {number[]} sums Whole numbers.
 */
function testShares([a, b], [aSum, bSum]) {
  if (!aSum || !bSum) return 1;
  const [both, all] = [a + b, aSum + bSum];
  const mean = (both * bSum) / all;
  const variance = (((mean * aSum) / all) * (all - both)) / (all - 1);
  return testCount(
    (k) => [(both - k) * (bSum - k), (k + 1) * (aSum - both + k + 1)],
    b,
    mean,
    variance,
  );
}

/**
 * The binomial test of two Poisson counts whose means are as 1 to `odds`.
 * @param {number[]} counts Whole numbers.
 * @param {number} odds
 */
function testRates([a, b], odds) {
  const mean = ((a + b) * odds) / (1 + odds);
  return testCount((k) => [(a + b - k) * odds, k + 1], b, mean, mean / (1 + odds));
}

/** @param {string} name A heap's type. */
const heapPartnerName = (name) =>
  name.replace(/_.*/, name.endsWith("_space") ? "_objects" : "_space");

/**
 * @param {NoiseInput} input
 * @returns {NoiseModel["source"]}
 */
function noiseSource({ types, typeIndex, periodType, period }) {
  const has = (/** @type {string} */ wanted) => types.some(({ name }) => name === wanted);
  const { name, unit } = types[typeIndex];
  if (isHeapType(name)) {
    if (periodType.name !== "space" || period <= 0) return "unknown";
    if (period === 1) return "counted";
    return unit === "bytes" || has(heapPartnerName(name)) ? "sampled" : "unknown";
  }
  if (has("samples"))
    return has("off_cpu") && (name === "off_cpu" || name === "wall") ? "timed" : "sampled";
  if (has("hits") && period === 1) return "counted";
  if (name !== periodType.name || unit !== periodType.unit || period <= 0) return "unknown";
  return period === 1 ? "counted" : "sampled";
}

/**
 * @param {NoiseInput} input
 * @returns {NoiseModel}
 */
export function noiseModel(input) {
  const column = (/** @type {string} */ wanted) =>
    input.values[input.types.findIndex(({ name }) => name === wanted)];
  const source = noiseSource(input);
  const values = input.values[input.typeIndex];
  const { name: typeName, unit } = input.types[input.typeIndex];
  const isRunnable = (/** @type {number} */ sample) => input.stateOf(sample) === "runnable";
  const hasOnlyQueued =
    source === "timed" &&
    values.every((value, sample) => !value || !input.kept(sample) || isRunnable(sample));
  /** @type {Map<string | undefined, number>} */
  const queuedOfThread = new Map();
  let queued = 0;
  for (let sample = 0; source === "timed" && sample < values.length; sample++) {
    if (!input.kept(sample) || !isRunnable(sample)) continue;
    const thread = input.threadOf(sample);
    queuedOfThread.set(thread, (queuedOfThread.get(thread) ?? 0) + values[sample]);
    queued += values[sample];
  }
  return {
    source,
    values,
    counts: column("samples"),
    offCpu: source === "timed" ? column("off_cpu") : undefined,
    heap: isHeapType(typeName)
      ? { partners: column(heapPartnerName(typeName)), countsBytes: unit === "bytes" }
      : null,
    allocated: input.isBridged ? column(typeName.replace("inuse", "alloc")) : undefined,
    isQueued: hasOnlyQueued ? () => false : isRunnable,
    othersQueued: (sample) => {
      const thread = input.threadOf(sample);
      return thread === undefined ? Infinity : queued - (queuedOfThread.get(thread) ?? 0);
    },
    period: Math.max(1, input.period),
    samplesWaits: input.period > 1 && input.periodType.name === "off_cpu",
    hasOnlyQueued,
    durationNs: input.durationNs > 0 ? input.durationNs : Infinity,
  };
}

/**
 * The standard deviation that one wait adds.
 * @param {NoiseModel} model
 * @param {number} meanNs
 */
function waitDeviation(model, meanNs) {
  if (!model.samplesWaits) return Math.min(meanNs, WAIT_JITTER_NS);
  const isMeasured = meanNs > WAIT_MAX_WEIGHT_NS && !model.hasOnlyQueued;
  return Math.max(SAMPLED_WAIT_SPREAD * Math.min(meanNs, model.period), isMeasured ? 0 : meanNs);
}

/**
 * @param {number} value
 * @param {number} partner
 * @param {boolean} countsBytes
 * @param {number} rate
 */
function heapVariance(value, partner, countsBytes, rate) {
  if (value <= 0 || rate === 1 || partner <= 0) return value * rate;
  const [bytes, objects] = countsBytes ? [value, partner] : [partner, value];
  const size = bytes / objects;
  const byteVariance = (bytes * size) / Math.expm1(size / rate) + Math.min(bytes, rate) * rate;
  return countsBytes ? byteVariance : byteVariance / size ** 2;
}

/** @returns {NoiseTally} */
export function newTally() {
  return {
    value: 0,
    queued: 0,
    waited: 0,
    exposed: 0,
    tickVariance: 0,
    waitVariance: 0,
    kept: 0,
    keptVariance: 0,
  };
}

/**
 * @param {NoiseTally} tally
 * @param {NoiseModel} model
 * @param {number} sample
 * @param {number} fraction The part of the sample's moments that count.
 */
export function addToTally(tally, model, sample, fraction = 1) {
  const value = model.values[sample] * fraction;
  tally.value += value;
  if (model.heap) {
    const partner = (model.heap.partners?.[sample] ?? 0) * fraction;
    const variance = heapVariance(value, partner, model.heap.countsBytes, model.period);
    const kept = value - Math.max(0, model.allocated?.[sample] ?? Infinity) * fraction;
    tally.tickVariance += variance;
    if (kept > 0) {
      tally.kept += kept;
      tally.keptVariance += (variance * kept) / value;
    }
    return;
  }
  if (!model.counts) {
    tally.tickVariance += value * model.period;
    return;
  }
  const count = Math.max(1, model.counts[sample] * fraction);
  const off = Math.min(value, (model.offCpu?.[sample] ?? 0) * fraction);
  if (off <= 0) {
    tally.tickVariance += value ** 2 / count;
  } else if (model.isQueued(sample)) {
    tally.queued += value;
  } else {
    tally.tickVariance += (value - off) * model.period;
    tally.waited += off;
    tally.exposed += Math.min(off, model.othersQueued(sample));
    tally.waitVariance += count * waitDeviation(model, off / count) ** 2;
  }
}

/**
 * In points of the share; if raw, in percent of the sum before.
 * @param {number[]} values Before and after.
 * @param {number[]} sums
 * @param {boolean} isRaw
 */
export function changePercent([a, b], sums, isRaw) {
  const [aSum, bSum] = sums.map((sum) => Math.max(1, sum));
  return isRaw ? (100 * (b - a)) / aSum : (100 * (b * aSum - a * bSum)) / (aSum * bSum);
}

/**
 * @param {NoiseTally} whole
 * @param {NoiseTally} row
 * @returns {NoiseTally}
 */
function restOfTally(whole, row) {
  return {
    ...newTally(),
    value: Math.max(0, whole.value - row.value),
    queued: Math.max(0, whole.queued - row.queued),
    waited: Math.max(0, whole.waited - row.waited),
    exposed: Math.max(0, whole.exposed - row.exposed),
    tickVariance: Math.max(0, whole.tickVariance - row.tickVariance),
    waitVariance: Math.max(0, whole.waitVariance - row.waitVariance),
  };
}

/**
 * The size of the samples that would vary as much as the row does.
 * @param {NoiseSide[]} sides
 * @param {NoiseTally[]} row
 * @param {NoiseSide} side
 */
function weightOfRow(sides, row, side) {
  let [variance, value] = [0, 0];
  row.forEach((tally, from) => {
    variance +=
      (tally.tickVariance / sides[from].tickWeight) * side.tickWeight +
      tally.waitVariance +
      Math.min(tally.waited, STALL_NS) ** 2;
    value += tally.value - tally.queued;
  });
  return value >= 1 ? variance / value : 0;
}

/**
 * A row's value on one side without its queued time, and without the most that load may have done to
 * its waits.
 * @param {NoiseSide[]} sides
 * @param {NoiseTally[]} row
 * @param {number} side
 * @param {boolean} isLonger Whether to suppose that load lengthened them.
 */
function quietValue(sides, row, side, isLonger) {
  const [own, other] = [sides[side], sides[1 - side]];
  const sideBySide = Math.max(1, ...sides.map((each) => each.whole.queued / each.durationNs));
  const delay = Math.max(0, own.whole.queued - LIKE_LOAD * other.whole.queued) / sideBySide;
  const { value, queued, waited, exposed } = row[side];
  const otherWaited = row[1 - side].waited;
  let effect = 0;
  if (isLonger) effect = Math.min(exposed, delay * Math.max(1, Math.ceil(waited / own.durationNs)));
  else if (Math.abs(own.durationNs / other.durationNs - 1) < LIKE_DURATION)
    effect = -Math.min(otherWaited, delay * Math.ceil(otherWaited / other.durationNs));
  return Math.max(0, value - queued - effect);
}

/**
 * The p-value of a row that changed by `percent`, or NaN where there is too little to test.
 * @param {NoiseSide[]} sides
 * @param {NoiseTally[]} row
 * @param {number} percent
 * @param {boolean} isRaw
 */
function testRow(sides, row, percent, isRaw) {
  const rest = sides.map(({ whole }, side) => restOfTally(whole, row[side]));
  const direction = percent < 0 ? -1 : 1;
  const isLarger = [direction < 0, direction > 0];
  const values = isLarger.map((isLonger, side) => quietValue(sides, row, side, isLonger));
  const sums = values.map((value, side) => value + quietValue(sides, rest, side, !isLarger[side]));
  const quietPercent = changePercent(values, isRaw ? [sides[0].whole.value, sums[1]] : sums, isRaw);
  const share = (values[0] + values[1]) / Math.max(1, sums[0] + sums[1]);
  const weights = sides.map((side) => {
    const [own, others] = [row, rest].map((tallies) => weightOfRow(sides, tallies, side));
    return isRaw || own <= 0 || others <= 0 ? own : own + share * (others - own);
  });
  const counts = values.map((value, side) => value / weights[side]);
  if (weights.some((weight) => weight <= 0)) return NaN;
  if (Math.round(counts[0] + counts[1]) < NOISE_MIN_SAMPLES) return NaN;
  if (!percent || direction * quietPercent <= 0) return 1;
  const sumCounts = sums.map((sum, side) => Math.round(sum / weights[side]));
  return isRaw
    ? testRates(counts.map(Math.round), weights[0] / weights[1])
    : testShares(counts.map(Math.round), sumCounts);
}

/**
 * A row without the blocks that both readings of a heap hold.
 * @param {NoiseTally[]} row
 */
function withoutKept(row) {
  const [before, after] = row;
  const kept = Math.min(after.kept, before.value);
  if (kept <= 0) return row;
  return row.map((tally) => ({
    ...tally,
    value: tally.value - kept,
    tickVariance: Math.max(
      tally.tickVariance - (after.keptVariance * kept) / after.kept,
      tally.tickVariance * (1 - kept / tally.value),
    ),
  }));
}

/**
 * Judges all rows of one column. Each array of two holds before, then after.
 * @param {NoiseModel[]} models
 * @param {NoiseTally[]} wholes
 * @param {NoiseTally[][]} rows
 * @param {boolean} isRaw
 * @param {number} leastTestedRows For rows that were picked from a longer column.
 * @returns {{percent: number, isNoise: boolean | null, isTested: boolean}[]} `isNoise` is null where
 *   the noise is not known.
 */
export function judgeChanges(models, wholes, rows, isRaw, leastTestedRows = 0) {
  const valuesOf = (/** @type {NoiseTally[]} */ row) => row.map(({ value }) => value);
  // With raw values the sum is tested as one more row.
  const judged = isRaw ? [...rows, wholes] : rows;
  const percents = judged.map((row) => changePercent(valuesOf(row), valuesOf(wholes), isRaw));
  /** @type {number[]} */
  let pValues = [];
  const verdicts = (/** @type {(row: number) => boolean | null} */ isNoise) =>
    rows.map((_, row) => ({
      percent: percents[row],
      isNoise: isNoise(row),
      isTested: pValues[row] >= 0,
    }));
  if (models.some(({ source }) => source === "unknown")) return verdicts(() => null);
  if (models.every(({ source }) => source === "counted")) return verdicts((row) => !percents[row]);

  const sides = wholes.map((whole, side) => {
    const ticked = whole.value - whole.queued - whole.waited;
    const { period, durationNs, heap } = models[side];
    const isMeasured = !heap && ticked >= 1 && whole.tickVariance > 0;
    const tickWeight = isMeasured ? whole.tickVariance / ticked : period;
    return { whole, durationNs, tickWeight };
  });
  pValues = judged.map((row, index) =>
    testRow(sides, isRaw ? withoutKept(row) : row, percents[index], isRaw),
  );
  const testedRows = Math.max(leastTestedRows, pValues.filter((pValue) => pValue >= 0).length);
  return verdicts((row) => !(pValues[row] * testedRows <= NOISE_LEVEL));
}

// The changes from a base to a profile, by the figures and the test of noise that `diff` has.

import { labelValue } from "./decode.js";
import { showAmount } from "./display.js";
import { addToTally, changePercent, judgeChanges, newTally, noiseModel } from "./noise.js";
import { isHeapType, isLevelType, selfFinder } from "./sample_type.js";

/**
 * @typedef {import("./noise.js").NoiseTally[]} Tallies The base's, then the profile's.
 * @typedef {{percent: number, isNoise: boolean | null, amount?: string}} Change `isNoise` is null
 *   where not known. A heap's change is shown as its `amount`, which has no sign.
 * @typedef {{self: Change, total: Change}} FunctionChange
 *
 * @typedef {object} ComparedSide
 * @property {import("./decode.js").Profile} profile
 * @property {number} durationMs
 * @property {Float64Array} kept Each sample's value in the comparison; 0 where filtered out.
 */

/** @returns {Tallies} */
export const newTallies = () => [newTally(), newTally()];

/** @type {(rows: import("./rows.js").Rows, row: number) => number} */
const sideOfRow = (rows, row) => (rows.value[row] ? 1 : 0);

const TALLY_FIELDS = 8;

/** As READINGS_CUT_SLACK_NS in profile/readings.h. */
export const CUT_SLACK_MS = 20;

/**
 * Whether the later profile has all allocations between the two readings of the levels. It follows
 * readings_are_bridged in profile/readings.c. A large range names processes only by `comm`.
 * @param {import("./decode.js").Profile[]} profiles The base, then the profile.
 */
function areBridged([base, profile]) {
  const hasIds = [base, profile].every(({ labelSets }) =>
    labelSets.some((labels) => labelValue(labels, "pid")),
  );
  const [known, seen] = [base, profile].map(({ labelSets }) =>
    labelSets.map((labels) => labelValue(labels, hasIds ? "pid" : "comm")),
  );
  const hosts = [base, profile].map(({ comments }) =>
    comments.find((text) => text.startsWith("heap of host ")),
  );
  const processes = new Set(known);
  return (
    profile.durationMs > 0 &&
    Math.abs(profile.startMs - base.readMs) <= CUT_SLACK_MS &&
    Math.abs(profile.startMs + profile.durationMs - profile.readMs) <= CUT_SLACK_MS &&
    profile.period === base.period &&
    (hosts[0] === hosts[1] || !hosts.every(Boolean)) &&
    seen.some((process) => process && processes.has(process))
  );
}

/** Every function's tallies in one array, which is several times faster to add to than objects. */
class TallyTable {
  /** @param {number} functionCount */
  constructor(functionCount) {
    this.sums = new Float64Array(functionCount * 2 * TALLY_FIELDS);
  }

  /**
   * @param {number} fn
   * @param {number} side
   * @param {import("./noise.js").NoiseTally} tally
   */
  add(fn, side, tally) {
    const { sums } = this;
    const at = (fn * 2 + side) * TALLY_FIELDS;
    sums[at] += tally.value;
    sums[at + 1] += tally.tickVariance;
    if (tally.kept) {
      sums[at + 6] += tally.kept;
      sums[at + 7] += tally.keptVariance;
    }
    if (!tally.queued && !tally.waited) return;
    sums[at + 2] += tally.queued;
    sums[at + 3] += tally.waited;
    sums[at + 4] += tally.exposed;
    sums[at + 5] += tally.waitVariance;
  }

  /**
   * @param {number} fn
   * @returns {Tallies}
   */
  tallies(fn) {
    const { sums } = this;
    return [fn * 2 * TALLY_FIELDS, (fn * 2 + 1) * TALLY_FIELDS].map((at) => ({
      value: sums[at],
      queued: sums[at + 2],
      waited: sums[at + 3],
      exposed: sums[at + 4],
      tickVariance: sums[at + 1],
      waitVariance: sums[at + 5],
      kept: sums[at + 6],
      keptVariance: sums[at + 7],
    }));
  }
}

export class Comparison {
  /**
   * @param {import("./rows.js").Rows} rows All that pass the filters.
   * @param {ComparedSide[]} sides The base, then the profile.
   * @param {boolean} isRaw
   */
  constructor(rows, sides, isRaw) {
    this.rows = rows;
    this.isRaw = isRaw;
    this.showsAmounts = isRaw && isHeapType(rows.type.name);
    /** What a base's value is multiplied by, to stand beside the profile's. */
    this.baseScale = isRaw ? 1 : rows.total / rows.baseTotal;
    const isBridged = isLevelType(rows.type.name) && areBridged(sides.map((side) => side.profile));
    this.models = sides.map(({ profile, durationMs, kept }, side) =>
      noiseModel({
        ...profile,
        isBridged: isBridged && side === 1,
        typeIndex: profile.types.findIndex(({ name }) => name === rows.type.name),
        durationNs: durationMs * 1e6,
        stateOf: (sample) => labelValue(profile.labelSets[profile.labels[sample]], "state"),
        threadOf: (sample) => labelValue(profile.labelSets[profile.labels[sample]], "tid"),
        kept: (sample) => kept[sample] !== 0,
      }),
    );
    this.knowsNoise =
      !rows.hasNegatives &&
      !rows.estimatedTotal &&
      this.models.every(({ source }) => source !== "unknown");
    const has = (/** @type {string} */ wanted) =>
      sides[1].profile.types.some(({ name }) => name === wanted);
    /** Waits and probes all end in the same few frames, so there Self tells little. */
    this.leadsWithTotal = has("hits") || this.models[1].source === "timed";
    this.wholes = newTallies();
    for (let row = 0; row < rows.count; row++) this.add(this.wholes, rows, row);
    /** How many functions' totals were tested. A part of the graph is judged as one of as many. */
    this.testedRows = 0;
    /** @type {WeakMap<import("./rows.js").Rows, Map<number, FunctionChange>>} */
    this.judged = new WeakMap();
  }

  /**
   * @param {Tallies} tallies
   * @param {import("./rows.js").Rows} rows
   * @param {number} row
   */
  add(tallies, rows, row) {
    this.addToSide(tallies[sideOfRow(rows, row)], rows, row);
  }

  /**
   * @param {import("./noise.js").NoiseTally} tally Of the side that the row is on.
   * @param {import("./rows.js").Rows} rows
   * @param {number} row
   */
  addToSide(tally, rows, row) {
    const model = this.models[sideOfRow(rows, row)];
    const sample = rows.sample[row];
    addToTally(tally, model, sample, (rows.value[row] || rows.base[row]) / model.values[sample]);
  }

  /** @param {Tallies[]} list */
  judgeColumn(list) {
    const changes = this.testColumn(list);
    if (!this.showsAmounts) return changes;
    return changes.map((change, i) => ({
      ...change,
      amount: showAmount(Math.abs(list[i][1].value - list[i][0].value), this.rows.type.unit),
    }));
  }

  /** @param {Tallies[]} list */
  testColumn(list) {
    const { models, wholes, isRaw, rows } = this;
    if (this.knowsNoise) return judgeChanges(models, wholes, list, isRaw, this.testedRows);
    return list.map(([before, after]) => ({
      percent: changePercent([before.value, after.value], [rows.baseTotal, rows.total], isRaw),
      isNoise: null,
      isTested: false,
    }));
  }

  /**
   * Judges frames of the graph, or calls.
   * @param {Tallies[]} list
   * @returns {Change[]}
   */
  judge(list) {
    this.ofFunctions(this.rows);
    return this.judgeColumn(list);
  }

  /**
   * @param {import("./rows.js").Rows} rows All, or those of a zoom.
   * @returns {Map<number, FunctionChange>}
   */
  ofFunctions(rows) {
    // All rows come first, since they give `testedRows`.
    if (rows !== this.rows) this.ofFunctions(this.rows);
    const changes = this.judged.get(rows) ?? this.judgeFunctions(rows);
    this.judged.set(rows, changes);
    return changes;
  }

  /** @param {import("./rows.js").Rows} rows */
  judgeFunctions(rows) {
    const { stacks, functionOfFrame, names } = rows.corpus;
    const [selfSums, totalSums] = [0, 1].map(() => new TallyTable(names.length));
    const selfAt = selfFinder(rows);
    const lastRow = new Int32Array(names.length).fill(-1);
    for (let row = 0; row < rows.count; row++) {
      const side = sideOfRow(rows, row);
      const end = rows.end[row];
      const own = newTally();
      this.addToSide(own, rows, row);
      for (let at = rows.start[row]; at < end; at++) {
        const fn = functionOfFrame[stacks[at]];
        if (lastRow[fn] !== row) totalSums.add(fn, side, own);
        lastRow[fn] = row;
      }
      selfSums.add(functionOfFrame[stacks[selfAt(end)]], side, own);
    }
    const found = [...lastRow.keys()].filter((fn) => lastRow[fn] >= 0);
    const selves = this.judgeColumn(found.map((fn) => selfSums.tallies(fn)));
    const totals = this.judgeColumn(found.map((fn) => totalSums.tallies(fn)));
    if (rows === this.rows) this.testedRows = totals.filter(({ isTested }) => isTested).length;
    return new Map(found.map((fn, i) => [fn, { self: selves[i], total: totals[i] }]));
  }
}

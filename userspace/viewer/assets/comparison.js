// The changes from a base to a profile, by the figures and the test of noise that `diff` has.

import { labelValue } from "./decode.js";
import { addToTally, changePercent, judgeChanges, newTally, noiseModel } from "./noise.js";

/**
 * @typedef {import("./noise.js").NoiseTally[]} Tallies The base's, then the profile's.
 * @typedef {{percent: number, isNoise: boolean | null}} Change `isNoise` is null where not known.
 * @typedef {{self: Change, total: Change}} FunctionChange
 *
 * @typedef {object} ComparedSide
 * @property {import("./decode.js").Profile} profile
 * @property {number} durationMs
 * @property {Float64Array} kept Each sample's value in the comparison; 0 where filtered out.
 */

/** @returns {Tallies} */
export const newTallies = () => [newTally(), newTally()];

export class Comparison {
  /**
   * @param {import("./rows.js").Rows} rows All that pass the filters.
   * @param {ComparedSide[]} sides The base, then the profile.
   * @param {boolean} isRaw
   */
  constructor(rows, sides, isRaw) {
    this.rows = rows;
    this.isRaw = isRaw;
    /** What a base's value is multiplied by, to stand beside the profile's. */
    this.baseScale = isRaw ? 1 : rows.total / rows.baseTotal;
    this.models = sides.map(({ profile, durationMs, kept }) =>
      noiseModel({
        ...profile,
        typeIndex: profile.types.findIndex(({ name }) => name === rows.type.name),
        durationNs: durationMs * 1e6,
        stateOf: (sample) => labelValue(profile.labelSets[profile.labels[sample]], "state"),
        threadOf: (sample) => labelValue(profile.labelSets[profile.labels[sample]], "tid"),
        kept: (sample) => kept[sample] !== 0,
      }),
    );
    this.knowsNoise = !rows.hasNegatives && this.models.every(({ source }) => source !== "unknown");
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
    const side = rows.value[row] ? 1 : 0;
    const [model, sample] = [this.models[side], rows.sample[row]];
    const fraction = (rows.value[row] || rows.base[row]) / model.values[sample];
    addToTally(tallies[side], model, sample, fraction);
  }

  /** @param {Tallies[]} list */
  judgeColumn(list) {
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
    /** @type {{fn: number, self: Tallies, total: Tallies, lastRow: number}[]} */
    const ofFunction = new Array(names.length);
    for (let row = 0; row < rows.count; row++) {
      for (let at = rows.start[row], end = rows.end[row]; at < end; at++) {
        const fn = functionOfFrame[stacks[at]];
        const sums = (ofFunction[fn] ??= {
          fn,
          self: newTallies(),
          total: newTallies(),
          lastRow: -1,
        });
        if (sums.lastRow !== row) this.add(sums.total, rows, row);
        if (at + 1 === end) this.add(sums.self, rows, row);
        sums.lastRow = row;
      }
    }
    const found = ofFunction.filter(Boolean);
    const selves = this.judgeColumn(found.map(({ self }) => self));
    const totals = this.judgeColumn(found.map(({ total }) => total));
    if (rows === this.rows) this.testedRows = totals.filter(({ isTested }) => isTested).length;
    return new Map(found.map(({ fn }, i) => [fn, { self: selves[i], total: totals[i] }]));
  }
}

// Sums by function and by line. A stack counts once towards a total, however it recurses.

import { newTallies } from "./comparison.js";
import { selfFinder } from "./sample_type.js";

/**
 * @typedef {object} FunctionTotal
 * @property {number} fn
 * @property {number} self
 * @property {number} total
 * @property {number} baseSelf
 * @property {number} baseTotal
 */

/**
 * @param {import("./rows.js").Rows} rows
 * @returns {FunctionTotal[]}
 */
export function sumFunctions(rows) {
  const { stacks, functionOfFrame, names } = rows.corpus;
  const [self, total, baseSelf, baseTotal] = [0, 1, 2, 3].map(() => new Float64Array(names.length));
  const selfAt = selfFinder(rows);
  const lastRow = new Int32Array(names.length).fill(-1);
  for (let row = 0; row < rows.count; row++) {
    const value = rows.value[row] || rows.base[row];
    const totals = rows.value[row] ? total : baseTotal;
    const end = rows.end[row];
    for (let at = rows.start[row]; at < end; at++) {
      const fn = functionOfFrame[stacks[at]];
      if (lastRow[fn] !== row) totals[fn] += value;
      lastRow[fn] = row;
    }
    (rows.value[row] ? self : baseSelf)[functionOfFrame[stacks[selfAt(end)]]] += value;
  }
  return names
    .map((_, fn) => ({
      fn,
      self: self[fn],
      total: total[fn],
      baseSelf: baseSelf[fn],
      baseTotal: baseTotal[fn],
    }))
    .filter(({ fn }) => lastRow[fn] >= 0);
}

/**
 * Calls `visit` for each place where a stack holds `fn`.
 * @param {import("./rows.js").Rows} rows
 * @param {number} fn
 * @param {(row: number, at: number) => void} visit
 */
function forEachCall(rows, fn, visit) {
  const { stacks, functionOfFrame } = rows.corpus;
  for (let row = 0; row < rows.count; row++)
    for (let at = rows.start[row], end = rows.end[row]; at < end; at++)
      if (functionOfFrame[stacks[at]] === fn) visit(row, at);
}

/**
 * @typedef {object} CallTotal
 * @property {number} fn
 * @property {number} value
 * @property {number} base
 * @property {import("./comparison.js").Tallies} tallies Filled in a comparison.
 * @property {number} lastRow
 */

/**
 * The direct callers and callees of `fn`, the largest first.
 * @param {import("./rows.js").Rows} rows
 * @param {number} fn
 */
export function sumCalls(rows, fn) {
  const { stacks, functionOfFrame } = rows.corpus;
  /** @type {Map<number, CallTotal>[]} */
  const [callers, callees] = [new Map(), new Map()];
  /** @type {(calls: Map<number, CallTotal>, row: number, at: number) => void} */
  const add = (calls, row, at) => {
    const other = functionOfFrame[stacks[at]];
    let call = calls.get(other);
    if (!call)
      calls.set(
        other,
        (call = { fn: other, value: 0, base: 0, tallies: newTallies(), lastRow: -1 }),
      );
    if (call.lastRow === row) return;
    call.lastRow = row;
    call.value += rows.value[row];
    call.base += rows.base[row];
    rows.comparison?.add(call.tallies, rows, row);
  };
  forEachCall(rows, fn, (row, at) => {
    if (at > rows.start[row]) add(callers, row, at - 1);
    if (at + 1 < rows.end[row]) add(callees, row, at + 1);
  });
  return [callers, callees].map((calls) =>
    [...calls.values()].sort((a, b) => b.value - a.value || b.base - a.base),
  );
}

/**
 * @param {import("./rows.js").Rows} rows
 * @param {number} fn
 */
export function sumLines(rows, fn) {
  const { stacks, frames } = rows.corpus;
  /** @type {Map<string, Map<number, {self: number, total: number, lastRow: number}>>} */
  const files = new Map();
  const selfAt = selfFinder(rows);
  forEachCall(rows, fn, (row, at) => {
    const { file, line } = frames[stacks[at]];
    if (!line || !rows.value[row]) return;
    const lines = files.get(file) ?? new Map();
    const sums = lines.get(line) ?? { self: 0, total: 0, lastRow: -1 };
    if (sums.lastRow !== row) sums.total += rows.value[row];
    if (at === selfAt(rows.end[row])) sums.self += rows.value[row];
    sums.lastRow = row;
    files.set(file, lines.set(line, sums));
  });
  return [...files].map(([path, lines]) => ({ path, lines }));
}

// The store's chart for a level, such as the bytes in use: a line through each process's readings.

import { showAmount } from "./display.js";
import { plotRoundStep } from "./plot.js";

/** @typedef {import("./api.js").ChartData & {readMs: number[], colors: string[]}} LevelLoad */

/** A line breaks where two readings lie more than so many usual steps apart. */
const LEVEL_GAP_STEPS = 2.5;
const LEVEL_DOT_RADIUS = 2;
const LEVEL_DOT_ROOM = 8;

/** The buckets that have a reading. @param {LevelLoad} load */
const levelBuckets = ({ readMs }) => [...readMs.keys()].filter((bucket) => readMs[bucket]);

/**
 * The bucket of the reading that is nearest to a time, if there is any.
 * @param {LevelLoad} load
 * @param {number} ms
 * @returns {number | undefined}
 */
export function levelNearest(load, ms) {
  const distance = (/** @type {number} */ bucket) => Math.abs(load.readMs[bucket] - ms);
  return levelBuckets(load).sort((a, b) => distance(a) - distance(b))[0];
}

/**
 * A range that holds only the reading that is nearest to a time.
 * @param {LevelLoad} load
 * @param {number} ms
 * @returns {import("./plot.js").Range}
 */
export function levelRange(load, ms) {
  const to = load.readMs[levelNearest(load, ms) ?? 0];
  return { from: to - 1, to };
}

/**
 * The same for the reading before or after that one, by the sign of `direction`.
 * @param {LevelLoad} load
 * @param {number} ms
 * @param {number} direction
 */
export function levelBeside(load, ms, direction) {
  const buckets = levelBuckets(load);
  const next = buckets[buckets.indexOf(levelNearest(load, ms) ?? 0) + Math.sign(direction)];
  return levelRange(load, load.readMs[next] ?? ms);
}

/** @type {(load: LevelLoad, value: number) => string} */
export const levelText = ({ isBytes }, value) => showAmount(value, isBytes ? "bytes" : "count");

/**
 * @param {import("./plot.js").PlotFrame} frame
 * @param {LevelLoad} load
 * @param {(ms: number) => number} xOf
 * @param {{left: number, top: number, bottom: number}} box
 */
export function levelDraw({ pen, width, color }, load, xOf, { left, top, bottom }) {
  const { series, readMs, colors, isBytes } = load;
  const buckets = levelBuckets(load);
  const peak = Math.max(4, ...series.flatMap(({ cpuMs }) => Math.max(...cpuMs))) * 1.05;
  const step = isBytes ? 2 ** Math.ceil(Math.log2(peak / 4)) : plotRoundStep(peak / 4);
  const yOf = (/** @type {number} */ value) => bottom - (value / peak) * (bottom - top);
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const gaps = buckets.map((bucket, i) => readMs[bucket] - readMs[buckets[i - 1]]);
  const usualGap = gaps.slice(1).sort((a, b) => a - b)[Math.floor((gaps.length - 2) / 2)];
  const isJoined = gaps.map((gap) => gap <= LEVEL_GAP_STEPS * usualGap);
  const hasRoom = xOf(usualGap) - xOf(0) >= LEVEL_DOT_ROOM;

  pen.textAlign = "right";
  for (let level = 0; level <= peak; level += step) {
    pen.fillStyle = color("--border");
    pen.fillRect(left, Math.round(yOf(level)), width, 1);
    pen.fillStyle = color("--muted");
    const text = isBytes ? levelText(load, level) : compact.format(level);
    pen.fillText(text, left - 4, yOf(level), left - 4);
  }
  pen.save();
  pen.beginPath();
  pen.rect(left, 0, width, bottom + LEVEL_DOT_RADIUS);
  pen.clip();
  pen.lineWidth = 2;
  pen.lineJoin = "round";
  for (let index = series.length; index--;) {
    const points = buckets.map((bucket) => ({
      x: Math.min(xOf(readMs[bucket]), width - LEVEL_DOT_RADIUS),
      y: yOf(series[index].cpuMs[bucket]),
    }));
    pen.fillStyle = pen.strokeStyle = color(colors[index]);
    pen.beginPath();
    points.forEach(({ x, y }, i) => pen[isJoined[i] ? "lineTo" : "moveTo"](x, y));
    pen.stroke();
    points.forEach(({ x, y }, i) => {
      if (!hasRoom && (isJoined[i] || isJoined[i + 1])) return;
      pen.beginPath();
      pen.arc(x, y, LEVEL_DOT_RADIUS + 0.5, 0, 2 * Math.PI);
      pen.fill();
    });
  }
  pen.restore();
}

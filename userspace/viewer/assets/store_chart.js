// A store's CPU over time, stacked by process. Dragging on it picks the range to show. For a level,
// a click picks one reading, and a drag compares two.

import { fetchChart, fetchSources } from "./api.js";
import { CUT_SLACK_MS } from "./comparison.js";
import { showAmount } from "./display.js";
import { levelBeside, levelDraw, levelNearest, levelRange, levelText } from "./level_chart.js";
import {
  plotButton,
  plotCanvas,
  plotClamp,
  plotElement,
  plotGestures,
  plotHighlight,
  plotKeys,
  plotNudge,
  plotRoundStep,
} from "./plot.js";

/** @typedef {import("./plot.js").Range} StoreRange */
/** @typedef {import("./plot.js").PlotFrame} StoreFrame */
/** @typedef {import("./api.js").ChartData & {span: StoreRange, colors: string[]}} StoreLoad */

const STORE_LEFT = 48;
const STORE_TOP = 12;
const STORE_AXIS_HEIGHT = 18;
const STORE_COLOR_COUNT = 8;
const STORE_MINUTE = 60_000;
const STORE_DAY = 1440 * STORE_MINUTE;
const STORE_SHORTEST_WINDOW = 1000;
const STORE_PRESETS = { "15 min": 15, "1 h": 60, "6 h": 360, "1 day": 1440, All: Infinity };
const STORE_TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
const STORE_HELP =
  "CPU over time. Left and Right move the range, with Shift its end. Plus and minus zoom.";

/** @type {(ms: number, options: Intl.DateTimeFormatOptions) => string} */
const storeTimeText = (ms, options) =>
  new Date(ms).toLocaleString(undefined, { hourCycle: "h23", ...options });

/** @param {StoreRange} range */
function storeRangeText({ from, to }) {
  if (to - from <= 1) return storeTimeText(to + 1, { dateStyle: "medium", timeStyle: "medium" });
  const isOneDay = new Date(from).toDateString() === new Date(to).toDateString();
  const start = storeTimeText(from, { dateStyle: "medium", timeStyle: "medium" });
  const end = storeTimeText(to, {
    dateStyle: isOneDay ? undefined : "medium",
    timeStyle: "medium",
  });
  return `${start} – ${end}`;
}

/** @type {(perMs: number, data: import("./api.js").ChartData) => string} */
function storeRateText(perMs, { isCount, isBytes }) {
  if (isBytes) return `${showAmount(Math.round(perMs * 1000), "bytes")}/s`;
  if (!isCount) return `${Number((perMs * 100).toPrecision(3))}%`;
  const format = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
  return `${format.format(perMs * 1000)}/s`;
}

/** @param {import("./api.js").ChartData} data */
function storeMeasureText({ type, isCount, readMs }) {
  if (!type) return "Percent of one CPU";
  if (readMs) return type;
  return isCount ? `${type} a second` : `${type}, in percent of one thread`;
}

/** @param {number[]} numbers */
function storeSum(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

/**
 * A process keeps the colour that it had in the chart before.
 * @param {import("./api.js").ChartData} data
 * @param {StoreLoad | null} before
 */
function storeChooseColors({ series }, before) {
  const kept = series.map(({ comm }) =>
    comm === null
      ? "--store-series-rest"
      : before?.colors[before.series.findIndex((old) => old.comm === comm)],
  );
  const all = Array.from({ length: STORE_COLOR_COUNT }, (_, i) => `--store-series-${i}`);
  const free = all.filter((color) => !kept.includes(color));
  return kept.map((color) => color ?? free.shift() ?? all[0]);
}

/**
 * @param {StoreFrame} frame
 * @param {StoreRange} span
 * @param {(ms: number) => number} xOf
 */
function storeDrawTimes({ pen, width, height, color }, span, xOf) {
  const least = ((span.to - span.from) * 90) / Math.max(width - STORE_LEFT, 90);
  const seconds = STORE_TICK_SECONDS.find((each) => each * 1000 >= least);
  const step = seconds ? seconds * 1000 : STORE_DAY * Math.ceil(least / STORE_DAY);
  const zone = new Date(span.from).getTimezoneOffset() * STORE_MINUTE;

  pen.fillStyle = color("--muted");
  pen.textAlign = "center";
  for (let ms = Math.ceil((span.from - zone) / step) * step + zone; ms < span.to; ms += step) {
    const text =
      (ms - zone) % STORE_DAY
        ? storeTimeText(ms, { timeStyle: step < STORE_MINUTE ? "medium" : "short" })
        : storeTimeText(ms, { month: "short", day: "numeric" });
    pen.fillRect(Math.round(xOf(ms)), height - STORE_AXIS_HEIGHT, 1, 3);
    if (xOf(ms) < width - 25) pen.fillText(text, xOf(ms), height - 7);
  }
}

/**
 * @param {StoreFrame} frame
 * @param {StoreLoad} load
 * @param {(ms: number) => number} xOf
 */
function storeDrawLoad({ pen, width, height, color }, load, xOf) {
  const { span, series, coveredMs, colors, isBytes } = load;
  const cores = series.map(({ cpuMs }) => cpuMs.map((ms, i) => coveredMs[i] && ms / coveredMs[i]));
  const peak = Math.max(0.01, ...coveredMs.map((_, i) => storeSum(cores.map((row) => row[i]))));
  const step = isBytes ? 2 ** Math.ceil(Math.log2(peak * 250)) / 1000 : plotRoundStep(peak / 4);
  const bottom = height - STORE_AXIS_HEIGHT;
  const scale = (bottom - STORE_TOP) / (peak * 1.05);
  const bucketMs = (span.to - span.from) / coveredMs.length;
  const edge = (/** @type {number} */ bucket) =>
    plotClamp(Math.round(xOf(span.from + bucket * bucketMs)), STORE_LEFT, width);
  const tops = coveredMs.map(() => bottom);

  pen.textAlign = "right";
  for (let level = 0; level <= peak * 1.05; level += step) {
    pen.fillStyle = color("--border");
    pen.fillRect(STORE_LEFT, Math.round(bottom - level * scale), width, 1);
    pen.fillStyle = color("--muted");
    pen.fillText(storeRateText(level, load), STORE_LEFT - 6, bottom - level * scale, STORE_LEFT - 6);
  }
  cores.forEach((row, index) => {
    pen.fillStyle = color(colors[index]);
    row.forEach((value, i) => {
      const below = Math.round(tops[i]);
      tops[i] -= value * scale;
      pen.fillRect(
        edge(i),
        Math.round(tops[i]),
        edge(i + 1) - edge(i),
        below - Math.round(tops[i]),
      );
    });
  });
}

/**
 * @param {HTMLElement} container
 * @param {object} handlers
 * @param {(range: StoreRange) => void} handlers.onRange
 * @param {(range: StoreRange | null) => void} handlers.onBase
 * @param {(base: StoreRange, range: StoreRange) => void} handlers.onPair
 * @param {(range: StoreRange) => void} handlers.onWindow
 * @param {(range: StoreRange) => void} handlers.onNewest As `onWindow`, and the range is to follow.
 * @param {(comm: string) => void} handlers.onProcess
 */
export function createStoreChart(
  container,
  { onRange, onBase, onPair, onWindow, onNewest, onProcess },
) {
  /** @type {StoreRange} */
  let span = { from: 0, to: 0 };
  /** @type {{range: StoreRange | null, base: StoreRange | null}} */
  let chosen = { range: null, base: null };
  /** @type {Partial<typeof chosen>} */
  let preview = {};
  /** @type {StoreLoad | null} */
  let load = null;
  /** @type {HTMLElement[]} */
  let legendValues = [];
  let request = new AbortController();
  let picksBase = false;
  let problem = "";
  let sampleType = "";

  const root = plotElement(container, "div", "plot store-chart");
  const bar = plotElement(root, "div", "plot-bar");
  for (const [text, minutes] of Object.entries(STORE_PRESETS)) {
    plotButton(bar, text, "Show the newest history", () => showNewest(minutes * STORE_MINUTE));
  }
  plotButton(bar, "←", "Earlier", () => moveWindow(-0.5, 1));
  plotButton(bar, "→", "Later", () => moveWindow(0.5, 1));
  plotButton(bar, "Zoom in", "Zoom to the range (+)", zoomIn);
  plotButton(bar, "Zoom out", "Chart twice as long (-)", () => moveWindow(0, 2));
  const status = plotElement(bar, "span", "plot-status");
  const compare = plotButton(
    bar,
    "Compare",
    "Pick a base range, as Shift and a drag do",
    toggleBase,
  );
  const canvas = plotElement(root, "canvas");
  const legend = plotElement(root, "div", "plot-bar store-legend");
  const redraw = plotCanvas(canvas, draw);

  /** @param {number} ms */
  function xOf(ms) {
    const share = (ms - span.from) / (span.to - span.from);
    return STORE_LEFT + share * (canvas.clientWidth - STORE_LEFT);
  }

  /** @param {number} x */
  function timeAt(x) {
    const share = plotClamp((x - STORE_LEFT) / (canvas.clientWidth - STORE_LEFT), 0, 1);
    return Math.round(span.from + share * (span.to - span.from));
  }

  /** @returns {import("./level_chart.js").LevelLoad | null} What is charted, if it is a level. */
  function levels() {
    return load?.readMs ? { ...load, readMs: load.readMs } : null;
  }

  /** @param {StoreFrame} frame */
  function draw(frame) {
    if (span.to <= span.from) return;
    storeDrawTimes(frame, span, xOf);
    const { range, base } = { ...chosen, ...preview };
    const level = levels();
    if (level) {
      const bottom = frame.height - STORE_AXIS_HEIGHT;
      levelDraw(frame, level, xOf, { left: STORE_LEFT, top: STORE_TOP, bottom });
    } else {
      if (load) storeDrawLoad(frame, load, xOf);
      veil(
        frame,
        [range, base].flatMap((each) => each ?? []),
      );
    }
    drawRange(frame, base, "--store-base", "base");
    drawRange(frame, range, "--accent", base ? "range" : "");
  }

  /** Fades what is in none of `ranges`. @type {(frame: StoreFrame, ranges: StoreRange[]) => void} */
  function veil({ pen, height, color }, ranges) {
    const end = { from: span.to, to: span.to };
    let left = STORE_LEFT;
    pen.fillStyle = color("--bg");
    pen.globalAlpha = 0.45;
    for (const { from, to } of [...ranges, end].sort((a, b) => a.from - b.from)) {
      pen.fillRect(left, 0, Math.max(xOf(from) - left, 0), height - STORE_AXIS_HEIGHT);
      left = Math.max(left, xOf(to));
    }
    pen.globalAlpha = 1;
  }

  /** @type {(frame: StoreFrame, range: StoreRange | null, color: string, label: string) => void} */
  function drawRange(frame, range, color, label) {
    if (!range || range.to < span.from || range.from > span.to) return;
    const left = Math.max(xOf(range.from), STORE_LEFT);
    const right = Math.min(xOf(range.to), frame.width);
    plotHighlight(frame, color, [left, 0, right - left, frame.height - STORE_AXIS_HEIGHT]);
    frame.pen.fillStyle = frame.color("--fg");
    frame.pen.textAlign = "left";
    const { width } = frame.pen.measureText(label);
    frame.pen.fillText(label, left + width + 4 > frame.width ? left - width - 4 : left + 4, 8);
  }

  /**
   * Shows the averages of the window, or the bucket under the pointer. A level has no average, and
   * shows the reading at the range's end.
   * @param {number} [ms]
   */
  function describe(ms) {
    const { range, base } = { ...chosen, ...preview };
    const texts = [
      range ? storeRangeText(range) : "The graph shows a recording",
      base && `against ${storeRangeText(base)}`,
    ];
    const level = levels();
    if (level && !base) texts.push("· drag from one time to another to see who grew");
    const hint = picksBase && !base ? "Drag over the range to compare with" : "";
    status.textContent = [hint || texts.filter(Boolean).join(" "), problem]
      .filter(Boolean)
      .join(" · ");
    compare.textContent = chosen.base ? "Stop comparing" : "Compare";
    compare.setAttribute("aria-pressed", String(picksBase));
    if (!load) return;
    if (level) return describeReading(level, ms);
    const shown = load;
    const { coveredMs, series } = shown;
    const share = ((ms ?? NaN) - load.span.from) / (load.span.to - load.span.from);
    const bucket = Math.floor(share * coveredMs.length);
    const pick = (/** @type {number[]} */ values) => values[bucket] ?? storeSum(values);
    series.forEach(({ cpuMs }, i) => {
      const covered = pick(coveredMs);
      legendValues[i].textContent = covered ? storeRateText(pick(cpuMs) / covered, shown) : "–";
    });
    canvas.title = ms ? storeTimeText(ms, { dateStyle: "medium", timeStyle: "medium" }) : "";
  }

  /** @type {(level: import("./level_chart.js").LevelLoad, ms?: number) => void} */
  function describeReading(level, ms) {
    const bucket = levelNearest(level, ms ?? (chosen.range ?? span).to) ?? 0;
    level.series.forEach(({ cpuMs }, i) => {
      legendValues[i].textContent = levelText(level, cpuMs[bucket]);
    });
    canvas.title = storeRangeText(levelRange(level, level.readMs[bucket]));
  }

  function refresh() {
    redraw();
    describe();
  }

  /** @param {StoreLoad} shown */
  function fillLegend(shown) {
    const { series, colors, type } = shown;
    const measure = storeMeasureText(shown);
    legend.replaceChildren(type ? `${measure}:` : "");
    legendValues = series.map(({ comm }, i) => {
      const button = plotButton(legend, "", measure, () => comm && onProcess(comm));
      button.disabled = !comm;
      plotElement(button, "i").style.background = `var(${colors[i]})`;
      button.append(comm === null ? "others" : comm || "no name");
      return plotElement(button, "span");
    });
  }

  async function fetchLoad() {
    request.abort();
    request = new AbortController();
    const [asked, { signal }] = [span, request];
    const buckets = plotClamp(Math.round(canvas.clientWidth / 3), 200, 1000);
    root.setAttribute("aria-busy", "true");
    try {
      const data = await fetchChart({ ...asked, buckets, sample_type: sampleType || null }, signal);
      load = { ...data, span: asked, colors: storeChooseColors(data, load) };
      problem = storeSum(data.coveredMs) ? "" : "The store has nothing at these times.";
      fillLegend(load);
    } catch (error) {
      if (signal.aborted) return;
      load = null;
      legend.replaceChildren();
      problem = /** @type {Error} */ (error).message;
    }
    root.setAttribute("aria-busy", "false");
    refresh();
  }

  /** @param {number} length */
  async function showNewest(length) {
    try {
      const { store, newest } = await fetchSources();
      if (!store) return;
      const to = length === Infinity ? store.to : (newest ?? store.to);
      onNewest({ from: Math.max(store.from, to - length), to });
    } catch (error) {
      problem = /** @type {Error} */ (error).message;
      describe();
    }
  }

  /** @type {(shift: number, scale: number, around?: StoreRange) => void} */
  function moveWindow(shift, scale, around = span) {
    const length = around.to - around.from;
    const middle = around.from + length * (0.5 + shift);
    const next = Math.round(plotClamp(length * scale, STORE_SHORTEST_WINDOW, 3650 * STORE_DAY));
    const from = Math.max(0, Math.round(middle - next / 2));
    onWindow({ from, to: from + next });
  }

  function zoomIn() {
    const { range, base } = chosen;
    if (range && levels()) {
      // A reading is a moment, and has no length to zoom to.
      const times = [range.to, base?.to ?? range.to];
      const half = Math.max(Math.abs(times[0] - times[1]) * 0.75, (span.to - span.from) / 4);
      const middle = (times[0] + times[1]) / 2;
      moveWindow(0, 1, { from: middle - half, to: middle + half });
    } else if (range && range.to - range.from < (span.to - span.from) / 2) moveWindow(0, 1.5, range);
    else moveWindow(0, 0.5);
  }

  function toggleBase() {
    picksBase = !picksBase && !chosen.base;
    if (chosen.base) onBase(null);
    if (picksBase) canvas.focus();
    describe();
  }

  /** A click takes the moment under it. @param {import("./plot.js").PlotGesture} gesture */
  function rangeOf({ start, end }) {
    const from = timeAt(Math.min(start.x, end.x));
    return { from, to: Math.max(timeAt(Math.max(start.x, end.x) + 1), from + 1) };
  }

  /**
   * @param {import("./plot.js").PlotGesture} gesture
   * @returns {{range?: StoreRange, base?: StoreRange}}
   */
  function choiceOf(gesture) {
    const key = picksBase || gesture.hasShift ? "base" : "range";
    const level = levels();
    const dragged = rangeOf(gesture);
    if (!level) return { [key]: dragged };
    const [first, last] = [dragged.from, dragged.to].map((ms) => levelRange(level, ms));
    if (gesture.isClick || first.to === last.to) return { [key]: last };
    // The allocations in between tell which blocks both readings hold.
    const from = Math.min(first.to + CUT_SLACK_MS, last.from);
    return { base: first, range: { from, to: last.to } };
  }

  plotGestures(canvas, {
    onHover: (point) => describe(point ? timeAt(point.x) : undefined),
    onDrag(gesture) {
      preview = gesture ? choiceOf(gesture) : {};
      refresh();
    },
    onDrop(gesture) {
      const { range, base } = choiceOf(gesture);
      picksBase = false;
      if (range && base) onPair(base, range);
      else if (base) onBase(base);
      else if (range) onRange(range);
    },
  });

  plotKeys(canvas, STORE_HELP, ({ key, shiftKey }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const step = Math.ceil((span.to - span.from) / 20) * (key === "ArrowLeft" ? -1 : 1);
      const moved = (picksBase && chosen.base) || chosen.range || span;
      const level = levels();
      (picksBase ? onBase : onRange)(
        level ? levelBeside(level, moved.to, step) : plotNudge(moved, step, shiftKey, span),
      );
    } else if (key === "+" || key === "=") {
      zoomIn();
    } else if (key === "-") {
      moveWindow(0, 2);
    } else if (picksBase && (key === "Enter" || key === "Escape")) {
      picksBase = false;
      describe();
    } else {
      return false;
    }
    return true;
  });

  return {
    /**
     * @param {object} state
     * @param {StoreRange} state.window
     * @param {StoreRange | null} state.range Null while a recording is shown.
     * @param {StoreRange | null} state.base
     * @param {string} state.mode The sample type to chart, or empty.
     */
    update({ window: next, range, base, mode }) {
      const hasMoved = next.from !== span.from || next.to !== span.to || mode !== sampleType;
      if (!hasMoved && JSON.stringify(chosen) === JSON.stringify({ range, base })) return;
      span = { from: next.from, to: next.to };
      sampleType = mode;
      chosen = { range, base };
      if (hasMoved) fetchLoad();
      refresh();
    },
  };
}

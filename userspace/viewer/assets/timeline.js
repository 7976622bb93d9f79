// When samples were taken: a heat map whose columns are seconds and whose rows are the parts of a
// second, and under it, on the same axis, a lane for each thread.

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
import { isThreadChosen, threadTitle } from "./threads.js";

/**
 * @typedef {object} TimelineData
 * @property {Float64Array} timesMs Of each sample, since the profile's start.
 * @property {Uint32Array} threadOf Each sample's index in `threads`.
 * @property {import("./threads.js").Thread[]} threads
 * @property {number} durationMs
 */

/** @typedef {{fromMs: number, toMs: number, thread: string | null}} TimelineSelection */
/** @typedef {import("./plot.js").PlotFrame} TimelineFrame */
/** @typedef {import("./plot.js").PlotPoint} TimelinePoint */
/** @typedef {ReturnType<typeof timelineLayOut>} TimelineLayout */

const TIMELINE_ROWS = 50;
const TIMELINE_MAX_COLUMNS = 600;
const TIMELINE_AXIS_HEIGHT = 18;
const TIMELINE_LANE_HEIGHT = 16;
const TIMELINE_MAX_LANES = 200;
const TIMELINE_HELP =
  "Heat map of samples. Arrows move the selection, with Shift its end. Escape clears it.";

/** @param {number} ms */
function timelineText(ms) {
  return ms && ms < 1000 ? `${Number(ms.toFixed(1))} ms` : `${Number((ms / 1000).toFixed(3))} s`;
}

/** @param {TimelineData} data */
function timelineLayOut(data) {
  const counts = new Uint32Array(data.threads.length);
  let endMs = Math.max(data.durationMs, 1);
  data.timesMs.forEach((ms, i) => {
    counts[data.threadOf[i]]++;
    endMs = Math.max(endMs, ms + 0.001);
  });
  const columnMs = endMs < 2000 ? 100 : Math.max(1000, plotRoundStep(endMs / TIMELINE_MAX_COLUMNS));
  const columns = Math.ceil(endMs / columnMs);
  const lanes = data.threads
    .map((thread, index) => ({ ...thread, index, count: counts[index] }))
    .filter(({ count }) => count)
    .sort((a, b) => b.count - a.count);
  return {
    data,
    columns,
    columnMs,
    cellMs: columnMs / TIMELINE_ROWS,
    spanMs: columns * columnMs,
    lanes: lanes.slice(0, TIMELINE_MAX_LANES),
    hiddenLanes: Math.max(0, lanes.length - TIMELINE_MAX_LANES),
  };
}

/**
 * @param {TimelineLayout} layout
 * @param {string | null} chosen
 */
function timelineCountCells({ data, columns, cellMs }, chosen) {
  const isChosen = data.threads.map((thread) => isThreadChosen(thread, chosen));
  const cells = new Uint32Array(columns * TIMELINE_ROWS);
  data.timesMs.forEach((ms, i) => {
    if (isChosen[data.threadOf[i]]) cells[Math.floor(ms / cellMs)]++;
  });
  return cells;
}

/**
 * @param {TimelineLayout} layout
 * @param {number} width
 */
function timelineCountLanes({ data, lanes, spanMs }, width) {
  // A bin holds a few samples of a busy thread, or the sampling rate would show as stripes.
  const bins = Math.floor(plotClamp((lanes[0]?.count ?? 0) / 3, 50, Math.max(width / 2, 50)));
  const rows = new Map(lanes.map(({ index }) => [index, new Uint32Array(bins)]));
  data.timesMs.forEach((ms, i) => {
    const row = rows.get(data.threadOf[i]);
    if (row) row[Math.floor((ms / spanMs) * bins)]++;
  });
  return [...rows.values()];
}

/** @param {Uint32Array} counts */
function timelinePeak(counts) {
  return counts.reduce((peak, count) => Math.max(peak, count), 1);
}

/**
 * @param {TimelineFrame} frame
 * @param {TimelineLayout} layout
 * @param {Uint32Array} cells
 * @param {TimelineSelection | null} selection
 */
function timelineDrawHeat(frame, { columns, cellMs, spanMs }, cells, selection) {
  const { pen, width, color } = frame;
  const bottom = frame.height - TIMELINE_AXIS_HEIGHT;
  const rowHeight = bottom / TIMELINE_ROWS;
  const gap = width / columns > 8 ? 1 : 0;
  const peak = timelinePeak(cells);
  const edge = (/** @type {number} */ column) => Math.round((column * width) / columns);
  const first = selection ? Math.floor(selection.fromMs / cellMs) : 0;
  const end = selection ? Math.ceil(selection.toMs / cellMs) : cells.length;

  pen.fillStyle = color("--panel");
  pen.fillRect(0, 0, width, bottom);
  pen.fillStyle = color("--timeline-heat");
  cells.forEach((count, cell) => {
    if (!count) return;
    const column = Math.floor(cell / TIMELINE_ROWS);
    const y = bottom - ((cell % TIMELINE_ROWS) + 1) * rowHeight;
    pen.globalAlpha = (0.12 + (0.88 * count) / peak) * (cell >= first && cell < end ? 1 : 0.4);
    pen.fillRect(edge(column), y, edge(column + 1) - edge(column) - gap, rowHeight);
  });
  pen.globalAlpha = 1;
  if (end - first < cells.length) {
    // From the first cell up, across the whole columns, and down from the last cell.
    const [left, right] = [first, end - 1].map((cell) => Math.floor(cell / TIMELINE_ROWS));
    const low = bottom - (first - left * TIMELINE_ROWS) * rowHeight;
    const high = bottom - (end - right * TIMELINE_ROWS) * rowHeight;
    const [x0, x1, x2, x3] = [left, left + 1, right, right + 1].map(edge);
    const upper =
      left === right
        ? [[x0, high]]
        : [
            [x0, 0],
            [x2, 0],
            [x2, high],
          ];
    const lower =
      left === right
        ? [[x3, low]]
        : [
            [x3, bottom],
            [x1, bottom],
            [x1, low],
          ];
    pen.beginPath();
    for (const [x, y] of [[x0, low], ...upper, [x3, high], ...lower]) pen.lineTo(x - 0.5, y + 0.5);
    pen.closePath();
    pen.strokeStyle = color("--accent");
    pen.stroke();
  }

  const step = plotRoundStep(Math.max((spanMs * 70) / width, spanMs / columns));
  pen.fillStyle = color("--muted");
  for (let ms = 0; ms < spanMs; ms += step) {
    const x = Math.round((ms / spanMs) * width);
    pen.fillRect(x, bottom, 1, 12);
    const text = timelineText(ms);
    if (x + 4 + pen.measureText(text).width <= width) pen.fillText(text, x + 4, bottom + 9);
  }
}

/**
 * @param {TimelineFrame} frame
 * @param {TimelineLayout} layout
 * @param {Uint32Array[]} rows
 * @param {TimelineSelection | null} selection
 */
function timelineDrawLanes(frame, { lanes, spanMs }, rows, selection) {
  const { pen, width, color } = frame;
  const peak = Math.max(...rows.map(timelinePeak));
  const [background, heat] = [color("--panel"), color("--timeline-heat")];
  const tallest = TIMELINE_LANE_HEIGHT - 2;
  const chosen = selection?.thread ?? null;

  rows.forEach((row, lane) => {
    const bottom = (lane + 1) * TIMELINE_LANE_HEIGHT - 1;
    const edge = (/** @type {number} */ bin) => Math.round((bin * width) / row.length);
    pen.fillStyle = background;
    pen.fillRect(0, bottom - tallest, width, tallest);
    pen.fillStyle = heat;
    pen.globalAlpha = isThreadChosen(lanes[lane], chosen) ? 0.85 : 0.3;
    row.forEach((count, bin) => {
      const height = Math.max(2, Math.round((tallest * count) / peak));
      if (count) pen.fillRect(edge(bin), bottom - height, edge(bin + 1) - edge(bin), height);
    });
    pen.globalAlpha = 1;
  });
  if (!selection) return;
  const [left, right] = [selection.fromMs, selection.toMs].map((ms) => (ms / spanMs) * width);
  const highlight = (/** @type {number} */ top, /** @type {number} */ height) =>
    plotHighlight(frame, "--accent", [left, top, Math.min(right, width) - left, height]);
  if (chosen === null) return highlight(0, frame.height);
  lanes.forEach((lane, i) => {
    if (isThreadChosen(lane, chosen)) highlight(i * TIMELINE_LANE_HEIGHT, TIMELINE_LANE_HEIGHT);
  });
}

/**
 * @param {HTMLElement} container
 * @param {{onSelect: (selection: TimelineSelection | null) => void}} handlers
 */
export function createTimeline(container, { onSelect }) {
  let layout = timelineLayOut({
    timesMs: new Float64Array(),
    threadOf: new Uint32Array(),
    threads: [],
    durationMs: 0,
  });
  /** @type {TimelineSelection | null} */
  let selection = null;
  /** @type {TimelineSelection | null} */
  let preview = null;
  /** @type {Uint32Array} */
  let cells = new Uint32Array();
  /** @type {{width: number, rows: Uint32Array[]} | null} */
  let laneCounts = null;

  const root = plotElement(container, "div", "plot timeline");
  const bar = plotElement(root, "div", "plot-bar");
  const status = plotElement(bar, "span", "plot-status");
  const clear = plotButton(bar, "Clear", "Select everything (Escape)", () => onSelect(null));
  const heatRow = plotElement(root, "div", "timeline-heat");
  const scale = plotElement(heatRow, "div", "timeline-scale");
  const heat = plotElement(heatRow, "canvas");
  const laneRows = plotElement(
    plotElement(root, "div", "timeline-lanes"),
    "div",
    "timeline-lane-rows",
  );
  const names = plotElement(laneRows, "div", "timeline-names");
  const lanes = plotElement(laneRows, "canvas");

  const redrawHeat = plotCanvas(heat, (frame) =>
    timelineDrawHeat(frame, layout, cells, preview ?? selection),
  );
  const redrawLanes = plotCanvas(lanes, (frame) => {
    if (laneCounts?.width !== frame.width) {
      laneCounts = { width: frame.width, rows: timelineCountLanes(layout, frame.width) };
    }
    timelineDrawLanes(frame, layout, laneCounts.rows, preview ?? selection);
  });

  function describe(detail = "") {
    const shown = preview ?? selection;
    const id = shown?.thread;
    const thread = id ? `, ${threadTitle(layout.data.threads, id)}` : "";
    const text = shown
      ? `${timelineText(shown.fromMs)} – ${timelineText(shown.toMs)}${thread}`
      : "Drag to select a time. Click a name to select its thread.";
    const hidden = layout.hiddenLanes ? `${layout.hiddenLanes} quieter threads have no lane` : "";
    status.textContent = [text, hidden, detail].filter(Boolean).join(" · ");
  }

  function refresh() {
    clear.disabled = !selection;
    layout.lanes.forEach((lane, i) => {
      const isPressed = selection?.thread && isThreadChosen(lane, selection.thread);
      names.children[i].setAttribute("aria-pressed", String(Boolean(isPressed)));
    });
    redrawHeat();
    redrawLanes();
    describe();
  }

  /** @param {string} thread */
  function toggleThread(thread) {
    const { fromMs, toMs } = selection ?? { fromMs: 0, toMs: layout.spanMs };
    if (thread !== selection?.thread) onSelect({ fromMs, toMs, thread });
    else onSelect(fromMs <= 0 && toMs >= layout.spanMs ? null : { fromMs, toMs, thread: null });
  }

  function fillLabels() {
    scale.replaceChildren();
    for (const text of [`+${timelineText(layout.columnMs)}`, "time within a column", "+0"]) {
      plotElement(scale, "span", "", text);
    }
    names.replaceChildren();
    for (const { id, title, count } of layout.lanes) {
      const all = layout.data.timesMs.length;
      const share = (100 * count) / all;
      const button = plotButton(names, "", `${title}: ${count} of all ${all} samples`, () =>
        toggleThread(id),
      );
      plotElement(button, "span", "timeline-name", title);
      plotElement(button, "span", "timeline-share", `${share.toFixed(1)}%`);
    }
    lanes.style.height = `${layout.lanes.length * TIMELINE_LANE_HEIGHT}px`;
  }

  /** @param {TimelinePoint} point */
  function cellAt({ x, y }) {
    const column = Math.floor((x / heat.clientWidth) * layout.columns);
    const row = Math.floor((1 - y / (heat.clientHeight - TIMELINE_AXIS_HEIGHT)) * TIMELINE_ROWS);
    const start = plotClamp(column, 0, layout.columns - 1) * TIMELINE_ROWS;
    return start + plotClamp(row, 0, TIMELINE_ROWS - 1);
  }

  /** @param {import("./plot.js").PlotGesture} gesture */
  function heatSelection({ start, end }) {
    const [a, b] = [cellAt(start), cellAt(end)];
    const [fromMs, toMs] = [Math.min(a, b) * layout.cellMs, (Math.max(a, b) + 1) * layout.cellMs];
    return { fromMs, toMs, thread: selection?.thread ?? null };
  }

  /** @param {TimelinePoint} point */
  function laneAt({ y }) {
    return layout.lanes[
      plotClamp(Math.floor(y / TIMELINE_LANE_HEIGHT), 0, layout.lanes.length - 1)
    ];
  }

  /** @param {number} x */
  function timeAt(x) {
    return Math.round(plotClamp(x / lanes.clientWidth, 0, 1) * layout.spanMs);
  }

  /** A drag across lanes takes all threads. @param {import("./plot.js").PlotGesture} gesture */
  function laneSelection({ start, end }) {
    const fromMs = timeAt(Math.min(start.x, end.x));
    const toMs = Math.max(timeAt(Math.max(start.x, end.x)), fromMs + 1);
    return { fromMs, toMs, thread: laneAt(start) === laneAt(end) ? laneAt(start).id : null };
  }

  plotGestures(heat, {
    onHover(point) {
      const cell = point ? cellAt(point) : -1;
      describe(point ? `samples at ${timelineText(cell * layout.cellMs)}: ${cells[cell]}` : "");
    },
    onDrag(gesture) {
      preview = gesture && heatSelection(gesture);
      refresh();
    },
    onDrop: (gesture) => onSelect(heatSelection(gesture)),
  });

  plotGestures(lanes, {
    onHover: (point) =>
      describe(point ? `${laneAt(point).title} at ${timelineText(timeAt(point.x))}` : ""),
    onDrag(gesture) {
      preview = gesture && laneSelection(gesture);
      refresh();
    },
    onDrop(gesture) {
      if (gesture.isClick) toggleThread(laneAt(gesture.start).id);
      else onSelect(laneSelection(gesture));
    },
  });

  plotKeys(heat, TIMELINE_HELP, ({ key, shiftKey }) => {
    const { columnMs, cellMs, spanMs } = layout;
    /** @type {Record<string, number>} */
    const steps = {
      ArrowLeft: -columnMs,
      ArrowRight: columnMs,
      ArrowUp: cellMs,
      ArrowDown: -cellMs,
    };
    if (key === "Escape" && selection) {
      onSelect(null);
      return true;
    }
    if (!(key in steps)) return false;
    const { from, to } =
      selection && selection.toMs - selection.fromMs < spanMs
        ? plotNudge({ from: selection.fromMs, to: selection.toMs }, steps[key], shiftKey, {
            from: 0,
            to: spanMs,
          })
        : { from: 0, to: columnMs };
    onSelect({ fromMs: from, toMs: to, thread: selection?.thread ?? null });
    return true;
  });

  return {
    /** @type {(data: TimelineData, selection: TimelineSelection | null) => void} */
    update(data, next) {
      const isNew = data.timesMs !== layout.data.timesMs;
      const thread = next?.thread ?? null;
      if (isNew) {
        layout = timelineLayOut(data);
        laneCounts = null;
        fillLabels();
      }
      if (isNew || thread !== (selection?.thread ?? null))
        cells = timelineCountCells(layout, thread);
      selection = next;
      refresh();
    },
  };
}

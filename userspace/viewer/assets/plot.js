// What the store's chart and the timeline share: canvases that keep themselves drawn, dragging,
// and moving a range by keyboard.

/** @typedef {{from: number, to: number}} Range */
/** @typedef {{x: number, y: number}} PlotPoint */

/**
 * @typedef {object} PlotFrame
 * @property {CanvasRenderingContext2D} pen In CSS pixels.
 * @property {number} width
 * @property {number} height
 * @property {(variable: string) => string} color
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {HTMLElement} parent
 * @param {Tag} tag
 */
export function plotElement(parent, tag, className = "", text = "") {
  const child = document.createElement(tag);
  child.className = className;
  child.textContent = text;
  return parent.appendChild(child);
}

/**
 * @param {HTMLElement} parent
 * @param {string} text
 * @param {string} title
 * @param {() => void} onClick
 */
export function plotButton(parent, text, title, onClick) {
  const button = plotElement(parent, "button", "", text);
  button.type = "button";
  button.title = title;
  button.addEventListener("click", onClick);
  return button;
}

/**
 * Calls `draw` when the canvas's size or the theme changes.
 * @param {HTMLCanvasElement} canvas
 * @param {(frame: PlotFrame) => void} draw
 * @returns {() => void} Draws now.
 */
export function plotCanvas(canvas, draw) {
  /** A canvas takes neither var() nor light-dark(). @param {string} variable */
  function color(variable) {
    canvas.style.color = `var(${variable})`;
    return getComputedStyle(canvas).color;
  }
  function redraw() {
    const { clientWidth: width, clientHeight: height } = canvas;
    const pen = canvas.getContext("2d");
    if (!pen || !width || !height) return;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    draw({ pen, width, height, color });
  }
  new ResizeObserver(redraw).observe(canvas);
  new MutationObserver(redraw).observe(document.documentElement, { attributes: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  return redraw;
}

/**
 * @typedef {object} PlotGesture
 * @property {PlotPoint} start
 * @property {PlotPoint} end
 * @property {boolean} isClick The pointer has hardly moved.
 * @property {boolean} hasShift
 */

/**
 * @param {HTMLCanvasElement} canvas
 * @param {object} handlers
 * @param {(point: PlotPoint | null) => void} handlers.onHover
 * @param {(gesture: PlotGesture | null) => void} handlers.onDrag Null ends a preview.
 * @param {(gesture: PlotGesture) => void} handlers.onDrop
 */
export function plotGestures(canvas, { onHover, onDrag, onDrop }) {
  /** @type {PlotPoint | null} */
  let start = null;

  /** @param {PointerEvent} event */
  function gestureOf(event) {
    const box = canvas.getBoundingClientRect();
    const end = { x: event.clientX - box.left, y: event.clientY - box.top };
    const from = start ?? end;
    const isClick = Math.hypot(end.x - from.x, end.y - from.y) < 3;
    return { start: from, end, isClick, hasShift: event.shiftKey };
  }
  function cancel() {
    start = null;
    onDrag(null);
  }
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    start = gestureOf(event).end;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const gesture = gestureOf(event);
    onHover(gesture.end);
    if (!gesture.isClick) onDrag(gesture);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!start) return;
    const gesture = gestureOf(event);
    cancel();
    onDrop(gesture);
  });
  canvas.addEventListener("pointercancel", cancel);
  canvas.addEventListener("pointerleave", () => onHover(null));
}

/**
 * Keys that `handle` takes do not reach the page's own shortcuts.
 * @param {HTMLElement} target
 * @param {string} help
 * @param {(event: KeyboardEvent) => boolean} handle
 */
export function plotKeys(target, help, handle) {
  target.tabIndex = 0;
  target.setAttribute("role", "application");
  target.setAttribute("aria-label", help);
  target.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !handle(event)) return;
    event.preventDefault();
    event.stopPropagation();
  });
}

/** @type {(value: number, low: number, high: number) => number} */
export const plotClamp = (value, low, high) => Math.max(low, Math.min(high, value));

/**
 * Moves a range, or only its end, within `bounds`.
 * @param {Range} range
 * @param {number} step
 * @param {boolean} movesEnd
 * @param {Range} bounds
 * @returns {Range}
 */
export function plotNudge(range, step, movesEnd, bounds) {
  const length = Math.min(range.to - range.from, bounds.to - bounds.from);
  const from = plotClamp(range.from + (movesEnd ? 0 : step), bounds.from, bounds.to - length);
  const shortest = Math.min(length, Math.abs(step));
  const to = plotClamp(from + length + (movesEnd ? step : 0), from + shortest, bounds.to);
  return { from, to };
}

/** The first of 1, 2, 5, 10, 20... times a power of ten that reaches `least`. @param {number} least */
export function plotRoundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * @param {PlotFrame} frame
 * @param {string} variable
 * @param {[number, number, number, number]} box
 */
export function plotHighlight({ pen, color }, variable, [x, y, width, height]) {
  pen.fillStyle = pen.strokeStyle = color(variable);
  pen.globalAlpha = 0.08;
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
  pen.strokeRect(Math.round(x) + 0.5, y + 0.5, Math.max(Math.round(width) - 1, 1), height - 1);
}

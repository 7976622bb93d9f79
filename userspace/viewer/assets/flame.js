// The flame graph. The canvas is only as tall as its window, and is painted again as that scrolls.

import { KIND_PROCESS } from "./decode.js";
import { cutText, pagePart } from "./display.js";

/**
 * @typedef {import("./tree.js").TreeNode} FlameNode
 * @typedef {{node: FlameNode, x: number, width: number}} FlameBox
 *
 * @typedef {object} FlameScene
 * @property {import("./tree.js").CallTree} tree
 * @property {FlameNode} zoom
 * @property {boolean} isIcicle
 * @property {Uint8Array | null} matches By function.
 * @property {number | null} selected A function.
 * @property {import("./palette.js").FramePalette} palette
 *
 * @typedef {object} FlameHandlers
 * @property {(node: FlameNode) => void} onZoom
 * @property {(node: FlameNode | null, x: number, y: number) => void} onPoint In the window's coordinates.
 */

const FLAME_ROW_HEIGHT = 18;
const FLAME_MIN_WIDTH = 1;
const FLAME_FONT = "12px system-ui, sans-serif";

export class FlameGraph {
  /** @param {FlameHandlers} handlers */
  constructor(handlers) {
    this.handlers = handlers;
    this.scroller = pagePart("flame");
    this.canvas = /** @type {HTMLCanvasElement} */ (pagePart("flame-canvas"));
    this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    /** @type {FlameScene | null} */
    this.scene = null;
    /** @type {FlameBox[][]} By depth, from left to right. */
    this.levels = [];
    /** @type {FlameNode | null} Where the keyboard is. */
    this.cursor = null;
    this.width = 0;
    this.height = 0;
    this.fullHeight = 0;
    this.paintedTop = 0;
    this.fill = "";
    this.listen();
  }

  listen() {
    const { canvas, scroller, handlers } = this;
    canvas.addEventListener("mousemove", (event) => {
      const node = this.nodeAt(event);
      canvas.style.cursor = node ? "pointer" : "";
      handlers.onPoint(node, event.clientX, event.clientY);
    });
    canvas.addEventListener("mouseleave", () => handlers.onPoint(null, 0, 0));
    canvas.addEventListener("click", (event) => {
      const node = this.nodeAt(event);
      this.cursor = null;
      if (node) handlers.onZoom(node);
    });
    scroller.addEventListener(
      "scroll",
      () => scroller.scrollTop !== this.paintedTop && this.paint(),
    );
    scroller.addEventListener("blur", () => handlers.onPoint(null, 0, 0));
    new ResizeObserver(() => {
      if (scroller.clientWidth !== this.width || scroller.clientHeight !== this.height)
        this.arrange();
    }).observe(scroller);
  }

  /** @param {FlameScene} scene */
  show(scene) {
    const old = this.scene;
    this.scene = scene;
    if (old?.zoom === scene.zoom && old.isIcicle === scene.isIcicle) return this.paint();
    this.cursor = this.cursor && old?.tree === scene.tree ? scene.zoom : null;
    this.handlers.onPoint(null, 0, 0);
    this.arrange();
  }

  arrange() {
    const { scene, scroller } = this;
    this.width = scroller.clientWidth;
    this.height = scroller.clientHeight;
    if (!scene || !this.width) return;
    this.levels = scene.tree.lineage(scene.zoom).map((node) => [{ node, x: 0, width: this.width }]);
    for (let level = this.levelAfter(scene); level.length; level = this.levelAfter(scene))
      this.levels.push(level);
    this.fullHeight = Math.max(this.height, this.levels.length * FLAME_ROW_HEIGHT);
    pagePart("flame-extent").style.height = `${this.fullHeight}px`;

    const callersHeight = Math.max(0, scene.zoom.depth - 2) * FLAME_ROW_HEIGHT;
    scroller.scrollTop = scene.isIcicle
      ? callersHeight
      : this.fullHeight - this.height - callersHeight;
    this.paint();
  }

  /** @param {FlameScene} scene */
  levelAfter({ tree, zoom }) {
    const scale = this.width / zoom.width;
    const level = [];
    for (const box of this.levels[this.levels.length - 1]) {
      let x = box.x;
      for (const node of tree.children(box.node)) {
        const width = node.width * scale;
        if (width >= FLAME_MIN_WIDTH) level.push({ node, x, width });
        x += width;
      }
    }
    return level;
  }

  /**
   * On the canvas.
   * @param {number} depth
   */
  topOf(depth) {
    const top = this.scene?.isIcicle
      ? depth * FLAME_ROW_HEIGHT
      : this.fullHeight - (depth + 1) * FLAME_ROW_HEIGHT;
    return top - this.paintedTop;
  }

  /** @param {MouseEvent} event */
  nodeAt({ offsetX, offsetY }) {
    const y = offsetY + this.paintedTop;
    const depth = Math.floor(
      (this.scene?.isIcicle ? y : this.fullHeight - 1 - y) / FLAME_ROW_HEIGHT,
    );
    return (
      this.levels[depth]?.find(({ x, width }) => offsetX + 0.5 >= x && offsetX + 0.5 < x + width)
        ?.node ?? null
    );
  }

  paint() {
    const { scene, canvas, context, width, height } = this;
    if (!scene || !width) return;
    const [pixelsWide, pixelsHigh] = [width, height].map((size) =>
      Math.round(size * devicePixelRatio),
    );
    if (canvas.width !== pixelsWide || canvas.height !== pixelsHigh) {
      Object.assign(canvas, { width: pixelsWide, height: pixelsHigh });
      Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    }
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    this.fill = "";
    context.font = FLAME_FONT;
    context.textBaseline = "middle";
    this.paintedTop = this.scroller.scrollTop;
    this.levels.forEach((level, depth) => {
      const top = this.topOf(depth);
      if (top <= -FLAME_ROW_HEIGHT || top >= height) return;
      context.globalAlpha = depth < scene.zoom.depth ? 0.65 : 1;
      for (const box of level) this.paintBox(scene, box, top);
    });
  }

  /**
   * @param {FlameScene} scene
   * @param {FlameBox} box
   */
  colourOf({ tree, zoom, matches, palette }, { node, width }) {
    if (matches) return matches[node.fn] ? palette.match : palette.unmatched;
    const { comparison } = tree.rows;
    if (comparison)
      return palette.ofChange(node.value, node.base * comparison.baseScale, zoom.width);
    return palette.ofKind(
      tree.corpus.frames[node.frame]?.kind ?? KIND_PROCESS,
      width < 4 ? "" : tree.name(node),
    );
  }

  /**
   * @param {FlameScene} scene
   * @param {FlameBox} box
   * @param {number} top
   */
  paintBox(scene, box, top) {
    const { context } = this;
    const { node } = box;
    const left = Math.round(box.x);
    const width = Math.max(1, Math.round(box.x + box.width) - left - (box.width > 3 ? 1 : 0));
    this.setFill(this.colourOf(scene, box));
    context.fillRect(left, top, width, FLAME_ROW_HEIGHT - 1);
    if (node === this.cursor || (node.fn === scene.selected && width > 2)) {
      const line = node === this.cursor ? 2 : 1;
      context.lineWidth = line;
      context.strokeStyle = scene.palette.outline;
      context.strokeRect(
        left + line / 2,
        top + line / 2,
        width - line,
        FLAME_ROW_HEIGHT - 1 - line,
      );
    }
    if (width < 28) return;
    this.setFill(
      scene.matches && !scene.matches[node.fn] ? scene.palette.dimText : scene.palette.text,
    );
    context.fillText(
      this.fitted(scene.tree.name(node), width - 7),
      left + 4,
      top + FLAME_ROW_HEIGHT / 2,
    );
  }

  /** @param {string} colour */
  setFill(colour) {
    if (colour !== this.fill) this.context.fillStyle = this.fill = colour;
  }

  /**
   * @param {string} name
   * @param {number} room
   */
  fitted(name, room) {
    const measure = (/** @type {string} */ text) => this.context.measureText(text).width;
    if (name.length < room && measure(name) <= room) return name;

    // A Go function's import path is the first thing to go.
    let text = cutText(name.replace(/^[\w.\-/]*\/(?=\w+\.)/, ""), Math.floor(room / 3));
    let width = measure(text);
    if (width <= room && name.endsWith(text)) return text;
    do {
      text = cutText(text, Math.min(text.length - 1, Math.floor((text.length * room) / width)));
      width = measure(`${text}…`);
    } while (width > room && text.length > 1);
    return `${text}…`;
  }

  /** @param {string} key An arrow. */
  moveCursor(key) {
    const { scene } = this;
    if (!scene || !this.width) return;
    const from = this.cursor ?? scene.zoom;
    const level = this.levels[from.depth] ?? [];
    const index = level.findIndex(({ node }) => node === from);
    let box;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      box = level[index + (key === "ArrowLeft" ? -1 : 1)];
    } else if ((key === "ArrowDown") === scene.isIcicle) {
      const children = (this.levels[from.depth + 1] ?? []).filter(
        ({ node }) => node.parent === from,
      );
      box = children.sort((a, b) => b.width - a.width)[0];
    } else {
      box = this.levels[from.depth - 1]?.find(({ node }) => node === from.parent);
    }
    this.placeCursor(box ?? level[index] ?? this.levels[scene.zoom.depth][0]);
  }

  /** @param {number} step 1 or -1. */
  cursorToMatch(step) {
    const boxes = this.levels.flat().filter(({ node }) => this.scene?.matches?.[node.fn]);
    const index = boxes
      .sort((a, b) => b.width - a.width)
      .findIndex(({ node }) => node === this.cursor);
    const box = boxes.at(index < 0 && step < 0 ? -1 : (index + step) % boxes.length);
    if (box) this.placeCursor(box);
  }

  /** @param {FlameBox} box */
  placeCursor({ node, x, width }) {
    const top = this.topOf(node.depth);
    this.cursor = node;
    this.scroller.focus({ preventScroll: true });
    this.scroller.scrollTop += Math.min(0, top) + Math.max(0, top + FLAME_ROW_HEIGHT - this.height);
    this.paint();
    const corner = this.canvas.getBoundingClientRect();
    this.handlers.onPoint(
      node,
      corner.left + x + Math.min(width / 2, 120),
      corner.top + this.topOf(node.depth) + 8,
    );
  }
}

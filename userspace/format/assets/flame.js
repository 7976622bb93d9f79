import { nameMatcher } from "../../viewer/assets/search.js";

// In pixels, as in svg.c.
const MARGIN = 12;
const HEADER_HEIGHT = 92;
const ROW_HEIGHT = 17;
const LABEL_PADDING = 3;
const MIN_LABEL_WIDTH = 26;
const CHARACTER_WIDTH = 6.65;

/** In a narrower window, a frame's name and its figures have lines of their own. */
const ONE_LINE_WIDTH = 900;

const SVG = "http://www.w3.org/2000/svg";
const HTML = "http://www.w3.org/1999/xhtml";
const HINT = "Click to zoom. Arrows move, Enter zooms, Escape resets, / searches, n finds the next match.";

/**
 * @typedef {object} Frame
 * @property {Element} group
 * @property {Element} box
 * @property {Element | null} label
 * @property {string} name
 * @property {string} details
 * @property {number} depth
 * @property {number} start in the unit of the values, as is `width`
 * @property {number} width
 * @property {number} y
 * @property {Frame | null} parent
 * @property {Frame[]} children
 * @property {boolean} isShown
 */

/** @param {string} id */
function byId(id) {
  return /** @type {Element} */ (document.getElementById(id));
}

/** @param {Element} element @param {Record<string, string | number>} attributes */
function set(element, attributes) {
  for (const name in attributes) element.setAttribute(name, String(attributes[name]));
}

/**
 * @param {Element} parent @param {string} namespace @param {string} name
 * @param {Record<string, string | number>} attributes
 */
function add(parent, namespace, name, attributes) {
  const element = parent.appendChild(document.createElementNS(namespace, name));
  set(element, attributes);
  return element;
}

/** Each frame comes before its children. */
function readFrames() {
  /** @type {Frame[]} */
  const path = [];
  return Array.from(byId("frames").children, (group) => {
    const [title, box, label = null] = group.children;
    const [depth, start, width] = String(group.getAttribute("data-place")).split(" ").map(Number);
    const text = String(title.textContent);
    const cut = text.lastIndexOf(" (");
    /** @type {Frame} */
    const frame = {
      group, box, label, depth, start, width,
      name: text.slice(0, cut),
      details: text.slice(cut + 2, -1),
      y: Number(box.getAttribute("y")),
      parent: depth ? path[depth - 1] : null,
      children: [],
      isShown: true,
    };
    frame.parent?.children.push(frame);
    path[depth] = frame;
    return frame;
  });
}

/** @param {string} text @param {number} pixels */
function fit(text, pixels) {
  let columns = pixels / CHARACTER_WIDTH;
  let kept = "";
  for (const character of text) {
    columns -= character >= "\u3000" ? 2 : 1;
    if (columns < 0) return kept + "\u2026";
    if (columns >= 1) kept += character;
  }
  return text;
}

/** @param {Frame} frame @param {number} x @param {number} width */
function placeFrame(frame, x, width) {
  set(frame.box, { x, width: width > 3 ? width - 1 : width });
  if (width >= MIN_LABEL_WIDTH) {
    frame.label ??= add(frame.group, SVG, "text", { y: frame.y + 12 });
    set(frame.label, { x: x + LABEL_PADDING });
    frame.label.textContent = fit(frame.name, width - 2 * LABEL_PADDING);
  } else {
    frame.label?.remove();
    frame.label = null;
  }
}

/** Replaces the picture's header by one in HTML, which wraps in a narrow window. */
function buildHeader() {
  const [title, summary, legend] = ["title", "summary", "legend"].map(byId);
  const paper = byId("header").children[0];
  byId("header").replaceChildren(paper);
  const holder = add(byId("header"), SVG, "foreignObject", { width: "100%" });
  const panel = add(holder, HTML, "div", { id: "panel" });
  add(panel, HTML, "div", { id: "title" }).textContent = title.textContent;
  const controls = add(panel, HTML, "div", { id: "controls" });
  add(panel, HTML, "div", { id: "summary" }).textContent = summary.textContent;
  const keys = add(panel, HTML, "div", { id: "legend" });
  for (const swatch of legend.querySelectorAll("rect")) {
    const key = add(keys, HTML, "span", {});
    add(key, HTML, "i", { style: `background: ${swatch.getAttribute("fill")}` });
    key.append(String(swatch.nextElementSibling?.textContent));
  }
  const details = add(panel, HTML, "div", { id: "details", "aria-live": "polite" });
  return { paper, holder, panel, controls, details };
}

class Graph {
  /** @param {Frame[]} frames */
  constructor(frames) {
    this.frames = frames;
    this.roots = frames.filter((frame) => !frame.parent);
    this.isIcicle = byId("frames").hasAttribute("data-icicle");
    /** @type {Frame | null} */
    this.zoomed = null;
    /** @type {Frame | null} */
    this.selected = null;
    /** @type {Frame[]} */
    this.matches = [];
    this.width = 0;

    this.pictureHeight = Number(document.documentElement.getAttribute("height"));
    this.shift = 0; // how much taller the header is than the picture's

    this.header = buildHeader();
    const { controls } = this.header;
    this.matched = add(controls, HTML, "span", { id: "matched" });
    this.input = /** @type {HTMLInputElement} */ (
      add(controls, HTML, "input", { id: "search", placeholder: "Search", "aria-label": "Search" })
    );
    this.resetButton = add(controls, HTML, "button", { id: "reset" });
    this.resetButton.textContent = "Reset zoom";
  }

  listen() {
    const frameOf = new Map(this.frames.map((frame) => [frame.group, frame]));
    const target = (/** @type {Event} */ event) =>
      frameOf.get(/** @type {Element} */ (/** @type {Node} */ (event.target).parentNode)) ?? null;

    byId("frames").addEventListener("click", (event) => this.zoom(target(event)));
    byId("frames").addEventListener("mouseover", (event) => this.describe(target(event)));
    byId("frames").addEventListener("mouseout", () => this.describe(this.selected));
    this.resetButton.addEventListener("click", () => this.zoom(null));
    this.input.addEventListener("input", () => this.search());
    addEventListener("keydown", (event) => this.handleKey(event) && event.preventDefault());
    addEventListener("resize", () => this.draw());
    addEventListener("scroll", () => set(byId("header"), { transform: `translate(0 ${scrollY})` }));
  }

  draw() {
    const { zoomed } = this;
    const last = this.roots[this.roots.length - 1];
    const start = zoomed ? zoomed.start : 0;
    const path = new Set();

    this.width = document.documentElement.getBoundingClientRect().width || 1200;
    const full = Math.max(this.width - 2 * MARGIN, 1);
    const scale = full / (zoomed ? zoomed.width : last.start + last.width);
    for (let frame = zoomed; frame; frame = frame.parent) path.add(frame);
    for (const frame of this.frames) {
      const isOnPath = path.has(frame);
      const isShown = !zoomed || isOnPath || (frame.depth > zoomed.depth && !!frame.parent?.isShown);
      if (isShown !== frame.isShown) set(frame.group, { display: isShown ? "inline" : "none" });
      frame.isShown = isShown;
      if (!isShown) continue;
      frame.group.classList.toggle("ancestor", isOnPath && frame !== zoomed);
      if (isOnPath) placeFrame(frame, MARGIN, full);
      else placeFrame(frame, MARGIN + (frame.start - start) * scale, frame.width * scale);
    }
    this.placeHeader();
    this.resetButton.toggleAttribute("disabled", !zoomed);
    this.describe(this.selected);
  }

  placeHeader() {
    const { paper, holder, panel } = this.header;
    panel.classList.toggle("narrow", this.width < ONE_LINE_WIDTH);
    const height = Math.max(HEADER_HEIGHT, panel.clientHeight);
    this.shift = height - HEADER_HEIGHT;
    set(holder, { height });
    set(paper, { height: height - 4 });
    set(byId("frames"), { transform: `translate(0 ${this.shift})` });
    set(document.documentElement, { height: this.pictureHeight + this.shift });
  }

  /** @param {Frame | null} frame */
  zoom(frame) {
    this.zoomed = frame && (frame.parent || this.roots.length > 1) ? frame : null;
    this.select(frame);
    this.draw();
  }

  /** @param {Frame | null} frame */
  describe(frame) {
    if (!frame) {
      this.header.details.textContent = HINT;
      return;
    }
    const hasKind = frame.parent && frame.group.classList[0] !== "vanished";
    const isNarrow = this.width < ONE_LINE_WIDTH;
    const kind = hasKind ? `  [${frame.group.classList[0]}]` : "";
    const rest = `${isNarrow ? "\n" : "  "}${frame.details}${kind}`;
    const room = this.width - 2 * MARGIN - (isNarrow ? 0 : rest.length * CHARACTER_WIDTH);
    this.header.details.textContent = fit(frame.name, room) + rest;
  }

  /** @param {Frame | null} frame */
  select(frame) {
    this.selected?.group.classList.remove("selected");
    this.selected = frame;
    this.describe(frame);
    if (!frame) return;
    frame.group.classList.add("selected");
    const bottom = frame.y + this.shift + ROW_HEIGHT;
    if (frame.y < scrollY + HEADER_HEIGHT) scrollTo(0, frame.y - HEADER_HEIGHT);
    else if (bottom > scrollY + innerHeight) scrollTo(0, bottom + ROW_HEIGHT - innerHeight);
  }

  /** A match under another match adds nothing to the share. */
  search() {
    const query = this.input.value;
    const isMatch = nameMatcher(query, this.frames.map((frame) => frame.name));
    let coveredFrom = Infinity;
    let sum = 0;

    this.matches = [];
    for (const frame of this.frames) {
      const matches = query !== "" && frame.depth > 0 && isMatch(frame.name);
      frame.group.classList.toggle("match", matches);
      if (frame.depth <= coveredFrom) coveredFrom = Infinity;
      if (!matches) continue;
      this.matches.push(frame);
      if (coveredFrom !== Infinity || frame.group.classList.contains("vanished")) continue;
      coveredFrom = frame.depth;
      sum += frame.width;
    }
    const bound = byId("frames").hasAttribute("data-partial") ? "at least " : "";
    const share = ((100 * sum) / this.roots[0].width).toFixed(2);
    this.matched.textContent = query && `Matched: ${bound}${share}%`;
  }

  /** Goes through the matches from the widest. @param {number} step */
  nextMatch(step) {
    const matches = this.matches.sort((a, b) => b.width - a.width);
    const at = this.selected ? matches.indexOf(this.selected) : -1;
    const frame = matches.at(at < 0 ? 0 : (at + step) % matches.length);
    if (!frame) return;
    if (!frame.isShown) this.zoom(null);
    this.select(frame);
  }

  /** @param {string} key an arrow */
  move(key) {
    const from = this.selected;
    if (!from) return this.select(this.roots[0]);
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = this.frames.filter((frame) => frame.isShown && frame.depth === from.depth);
      return this.select(row[row.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)] ?? from);
    }
    if ((key === "ArrowUp") === this.isIcicle) return this.select(from.parent ?? from);
    const children = from.children.filter((frame) => frame.isShown);
    this.select(children.sort((a, b) => b.width - a.width)[0] ?? from);
  }

  /** Returns whether the key was used. @param {KeyboardEvent} event */
  handleKey(event) {
    const { key } = event;
    const isTyping = event.target === this.input;
    if (event.ctrlKey || event.metaKey || event.altKey) {
      if (key !== "f" || event.altKey) return false;
      this.input.focus();
    } else if (key === "Escape") {
      if (this.zoomed && !isTyping) this.zoom(null);
      else this.input.value = "";
      this.input.blur();
      this.search();
    } else if (isTyping) {
      if (key !== "Enter") return false;
      this.input.blur();
      this.nextMatch(1);
    } else if (key === "/") this.input.focus();
    else if (key === "n" || key === "N") this.nextMatch(key === "n" ? 1 : -1);
    else if (key.startsWith("Arrow")) this.move(key);
    else if (key === "Enter" && event.target !== this.resetButton) this.zoom(this.selected);
    else if (key === "Backspace") this.zoom(this.zoomed?.parent ?? null);
    else return false;
    return true;
  }
}

function start() {
  const frames = readFrames();
  if (!frames.length) return;
  const graph = new Graph(frames);
  document.documentElement.removeAttribute("viewBox");
  set(document.documentElement, { width: "100%", class: "live" });
  graph.listen();
  graph.draw();
  if (!graph.isIcicle) scrollTo(0, frames[0].y + graph.shift);
}

start();

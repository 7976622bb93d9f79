// The keys that work anywhere on the page. page.html lists them for the reader.

import { pagePart } from "./display.js";
import { VIEW_LAYOUTS } from "./toolbar.js";

/**
 * @param {import("./app.js").Viewer} viewer
 * @returns {Map<string, () => void>}
 */
function keyActions({ state, toolbar, graph, table }) {
  const { flame } = graph;
  const stepBack = () => {
    if (state.text("search")) state.push({ search: null });
    else if (state.list("zoom").length) state.push({ zoom: null, fn: null });
    else state.push({ focus: null, fn: null });
  };
  const focusFunction = () => {
    const { corpus } = flame.scene?.tree ?? {};
    const fn =
      document.activeElement === flame.scroller && flame.cursor ? flame.cursor.fn : table.selected;
    const name = fn === undefined ? undefined : corpus?.names[fn];
    if (name && corpus?.functionByName.get(name) === fn)
      state.push({ focus: name, fn: name, zoom: null });
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    "/": () => (toolbar.search.focus(), toolbar.search.select()),
    "?": () => toolbar.showHelp(),
    Escape: stepBack,
    Backspace: () => graph.zoomTo(flame.scene?.zoom.parent),
    0: () => state.push({ zoom: null, fn: null }),
    n: () => flame.cursorToMatch(1),
    N: () => flame.cursorToMatch(-1),
    j: () => table.move(1),
    k: () => table.move(-1),
    f: focusFunction,
    i: () => toolbar.toggle("icicle"),
    v: () => toolbar.toggle("inverted"),
    p: () => toolbar.toggle("processes"),
    m: () => toolbar.toggle("timeline"),
    t: () => toolbar.toggleTheme(),
    c: () => state.push({ tab: "calls" }),
    s: () => state.push({ tab: "source" }),
    l: () => state.push({ tab: "labels" }),
  };
  VIEW_LAYOUTS.forEach((view, index) => (actions[index + 1] = () => state.push({ view })));
  return new Map(Object.entries(actions));
}

/** @param {import("./app.js").Viewer} viewer */
export function bindKeys(viewer) {
  const { toolbar, graph } = viewer;
  const { flame } = graph;
  const actions = keyActions(viewer);

  /** @param {KeyboardEvent} event */
  const actionFor = ({ key, target }) => {
    if (target === toolbar.search && key === "Enter") return () => flame.cursorToMatch(1);
    if (target === toolbar.search && key === "Escape")
      return () => (viewer.state.push({ search: null }), flame.scroller.focus());
    if (!(target instanceof HTMLElement) || target.closest("input, select, textarea, dialog"))
      return undefined;
    if (key.startsWith("Arrow") && !target.closest("#tables, #timeline, #store"))
      return () => flame.moveCursor(key);
    if (key === "Enter" && target === flame.scroller) return () => graph.zoomTo(flame.cursor);
    return actions.get(key);
  };
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  pagePart("help").addEventListener(
    "click",
    (event) => event.target instanceof HTMLDialogElement && event.target.close(),
  );
}

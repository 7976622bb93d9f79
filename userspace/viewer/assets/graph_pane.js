// The flame graph with what surrounds it: breadcrumbs, the legend and the tooltip.

import { newTallies } from "./comparison.js";
import { FRAME_KINDS, KIND_PROCESS } from "./decode.js";
import {
  build,
  buildChange,
  cutText,
  lastPathPart,
  pagePart,
  refill,
  showAmount,
  showShare,
} from "./display.js";
import { FlameGraph } from "./flame.js";

/** The root, and this many of the nearest frames. */
const CRUMB_LIMIT = 5;

export class GraphPane {
  /** @param {import("./state.js").UrlState} state */
  constructor(state) {
    this.state = state;
    this.flame = new FlameGraph({
      onZoom: (node) => this.zoomTo(node),
      onPoint: (node, x, y) => this.showTooltip(node, x, y),
    });
    /** @type {import("./tree.js").TreeNode | null} */
    this.described = null;
  }

  /** @param {import("./tree.js").TreeNode | null | undefined} node */
  zoomTo(node) {
    const tree = this.flame.scene?.tree;
    if (!tree || !node) return;
    const isFunction = node.parent && tree.corpus.frames[node.frame].kind !== KIND_PROCESS;
    this.state.push({ zoom: tree.path(node), fn: isFunction ? tree.name(node) : null });
  }

  /** @param {import("./flame.js").FlameScene} scene */
  show(scene) {
    const { tree, zoom, matches } = scene;
    this.showCrumbs(scene);
    this.showLegend(scene);
    const matched = matches && showShare(tree.matchedWidth(zoom, matches), zoom.width);
    const whole = zoom.parent ? "of the zoom" : tree.isFocused ? "of the focus" : "matched";
    pagePart("matched").textContent = matched ? `${matched} ${whole}` : "";
    this.flame.show(scene);
  }

  /** @param {import("./flame.js").FlameScene} scene */
  showCrumbs({ tree, zoom }) {
    const lineage = tree.lineage(zoom);
    const crumbs = lineage.flatMap((node, depth) => {
      const fromEnd = lineage.length - depth;
      if (depth && fromEnd > CRUMB_LIMIT + 1) return [];
      const name = tree.name(node);
      const text = depth && fromEnd > CRUMB_LIMIT ? "…" : name;
      return build(
        "button",
        { className: "crumb", title: name, onclick: () => this.zoomTo(node) },
        text,
      );
    });
    refill(pagePart("crumbs"), [
      ...crumbs,
      build("span", "muted", showShare(zoom.value, tree.rows.total)),
    ]);
  }

  /** @param {import("./flame.js").FlameScene} scene */
  showLegend({ tree, palette }) {
    const entries = tree.rows.comparison
      ? [
          ["less than the base", palette.ofChange(1, 4, 1)],
          ["the same", palette.ofChange(1, 1, 1)],
          ["more", palette.ofChange(4, 1, 1)],
        ]
      : [...tree.corpus.kinds].sort().map((kind) => [FRAME_KINDS[kind], palette.ofKind(kind, "")]);
    const keys = entries.map(([text, colour]) => {
      const swatch = build("i", "swatch");
      swatch.style.background = colour;
      return build("span", "", swatch, text);
    });
    pagePart("legend").replaceChildren(...keys);
  }

  /**
   * @param {import("./tree.js").CallTree} tree
   * @param {import("./tree.js").TreeNode} node
   */
  describe(tree, node) {
    const { total, baseTotal, type, comparison } = tree.rows;
    /** @type {(name: string, value: number, whole?: number) => HTMLElement[]} */
    const figure = (name, value, whole = total) => [
      build("span", "muted", `${name} `),
      build("b", "", `${showShare(value, whole)} `),
      build("span", "", `${showAmount(value, type.unit)} `),
    ];
    const figures = figure("Total", node.value);
    if (!tree.isInverted)
      figures.push(
        ...figure(
          "Self",
          tree.children(node).reduce((rest, child) => rest - child.value, node.value),
        ),
      );
    const zoom = this.flame.scene?.zoom;
    if (zoom?.parent && node.depth > zoom.depth)
      figures.push(...figure("Of the zoom", node.value, zoom.width).slice(0, 2), build("span", ""));
    if (comparison) {
      const tallies = newTallies();
      for (const row of tree.rowNumbers(node)) comparison.add(tallies, tree.rows, row);
      figures.push(
        ...figure("Base", node.base, baseTotal),
        build("span", "muted", "Change "),
        buildChange(comparison.judge([tallies])[0]),
      );
    }
    const frame = tree.corpus.frames[node.frame];
    const origin = frame
      ? [FRAME_KINDS[frame.kind], lastPathPart(frame.library), lastPathPart(frame.file)].filter(
          Boolean,
        )
      : [type.name];
    return [
      build("div", "tooltip-name", cutText(tree.name(node), 600)),
      build("div", "muted", cutText(origin.join(" · "), 300)),
      build("div", "figures", ...figures),
    ];
  }

  /**
   * @param {import("./tree.js").TreeNode | null} node
   * @param {number} x
   * @param {number} y
   */
  showTooltip(node, x, y) {
    const tooltip = pagePart("tooltip");
    const tree = this.flame.scene?.tree;
    if (node && tree && node !== this.described)
      tooltip.replaceChildren(...this.describe(tree, node));
    this.described = node;
    tooltip.hidden = !node;
    if (!node) return;
    const left = Math.max(
      4,
      Math.min(x + 14, document.documentElement.clientWidth - tooltip.offsetWidth - 8),
    );
    const top =
      y + 18 + tooltip.offsetHeight > innerHeight ? y - 14 - tooltip.offsetHeight : y + 18;
    tooltip.style.transform = `translate(${Math.round(left)}px, ${Math.round(Math.max(0, top))}px)`;
  }
}

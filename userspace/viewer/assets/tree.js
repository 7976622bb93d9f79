// The call tree, built only as far as it is looked at. A node is a range of a list of rows, and
// opening it sorts that range by the next frame, so the cost follows what is on the screen.

/**
 * @typedef {object} TreeNode
 * @property {TreeNode | null} parent
 * @property {TreeNode[] | null} children By name. Null until the node is opened.
 * @property {number} fn -1 at the root.
 * @property {number} frame One of the frames that it stands for.
 * @property {number} depth
 * @property {number} first Its rows are `order[first]` up to `order[first + count]`.
 * @property {number} count
 * @property {number} width The sum of magnitudes.
 * @property {number} value
 * @property {number} base
 *
 * @typedef {object} TreeShape
 * @property {boolean} isInverted
 * @property {boolean} hasProcesses
 * @property {number | null} focus The function to start from.
 */

/** @type {(parent: TreeNode | null, fn: number, frame: number) => TreeNode} */
const newTreeNode = (parent, fn, frame) => {
  const depth = parent ? parent.depth + 1 : 0;
  return {
    parent,
    children: null,
    fn,
    frame,
    depth,
    first: 0,
    count: 0,
    width: 0,
    value: 0,
    base: 0,
  };
};

export class CallTree {
  /**
   * @param {import("./rows.js").Rows} rows
   * @param {TreeShape} shape
   */
  constructor(rows, shape) {
    this.rows = rows;
    this.corpus = rows.corpus;
    this.isInverted = shape.isInverted;
    this.isFocused = shape.focus !== null;
    this.hasProcesses = shape.hasProcesses && (shape.focus === null || shape.isInverted);
    this.start = rows.start.slice();
    this.end = rows.end.slice();
    this.order = new Int32Array(rows.count);
    this.spare = new Int32Array(rows.count);
    this.childOfRow = new Int32Array(rows.count);
    this.childOfFunction = new Int32Array(this.corpus.names.length).fill(-1);
    this.root = newTreeNode(null, -1, -1);
    for (let row = 0; row < rows.count; row++) {
      if (shape.focus !== null && !this.cutAt(row, shape.focus)) continue;
      this.order[this.root.count] = row;
      this.add(this.root, row);
    }
  }

  /**
   * Cuts a stack at its outermost call of `fn`. Returns whether there is one.
   * @param {number} row
   * @param {number} fn
   */
  cutAt(row, fn) {
    const { stacks, functionOfFrame } = this.corpus;
    for (let at = this.start[row]; at < this.end[row]; at++) {
      if (functionOfFrame[stacks[at]] !== fn) continue;
      if (this.isInverted) this.end[row] = at + 1;
      else this.start[row] = at;
      return true;
    }
    return false;
  }

  /**
   * @param {TreeNode} node
   * @param {number} row
   */
  add(node, row) {
    node.count++;
    node.width += Math.abs(this.rows.value[row]);
    node.value += this.rows.value[row];
    node.base += this.rows.base[row];
  }

  /**
   * The frame that follows the first `depth` of a row, or -1.
   * @param {number} row
   * @param {number} depth
   */
  frameAt(row, depth) {
    const length = this.end[row] - this.start[row];
    const process = this.hasProcesses ? this.rows.process[row] : -1;
    if (this.isInverted) {
      if (depth < length) return this.corpus.stacks[this.end[row] - 1 - depth];
      return depth === length ? process : -1;
    }
    const index = process < 0 ? depth : depth - 1;
    if (index < 0) return process;
    return index < length ? this.corpus.stacks[this.start[row] + index] : -1;
  }

  /** @param {TreeNode} node */
  children(node) {
    if (node.children) return node.children;
    const { order, childOfRow, childOfFunction } = this;
    const { names, functionOfFrame } = this.corpus;
    /** @type {TreeNode[]} */
    const children = [];
    for (let at = node.first; at < node.first + node.count; at++) {
      const frame = this.frameAt(order[at], node.depth);
      childOfRow[at] = -1;
      if (frame < 0) continue;
      const fn = functionOfFrame[frame];
      if (childOfFunction[fn] < 0)
        childOfFunction[fn] = children.push(newTreeNode(node, fn, frame)) - 1;
      childOfRow[at] = childOfFunction[fn];
      this.add(children[childOfRow[at]], order[at]);
    }
    for (const child of children) childOfFunction[child.fn] = -1;
    this.groupRows(node, children);

    // An inverted graph answers "what is hottest", so there the widest come first.
    node.children = children.filter((child) => child.width > 0);
    return node.children.sort(
      (a, b) => (this.isInverted && b.width - a.width) || (names[a.fn] < names[b.fn] ? -1 : 1),
    );
  }

  /**
   * @param {TreeNode} node
   * @param {TreeNode[]} children
   */
  groupRows(node, children) {
    const { order, spare, childOfRow } = this;
    const end = node.first + node.count;
    let rest = node.first;
    for (const child of children) {
      rest += child.count;
      child.first = rest;
    }
    if (children.length === 1 && rest === end) {
      children[0].first = node.first;
      return;
    }
    for (let at = node.first; at < end; at++)
      spare[childOfRow[at] < 0 ? rest++ : --children[childOfRow[at]].first] = order[at];
    for (let at = node.first; at < end; at++) order[at] = spare[at];
  }

  /** @param {TreeNode} node */
  name(node) {
    return node.parent ? this.corpus.names[node.fn] : "all";
  }

  /**
   * The node at the end of a path of names, or the last one that exists.
   * @param {string[]} path
   */
  find(path) {
    let node = this.root;
    for (const name of path) {
      const child = this.children(node).find((candidate) => this.name(candidate) === name);
      if (!child) break;
      node = child;
    }
    return node;
  }

  /**
   * From the root down to the node itself.
   * @param {TreeNode} node
   */
  lineage(node) {
    const nodes = [];
    for (let at = /** @type {TreeNode | null} */ (node); at; at = at.parent) nodes.push(at);
    return nodes.reverse();
  }

  /** @param {TreeNode} node */
  path(node) {
    return this.lineage(node)
      .slice(1)
      .map((step) => this.name(step));
  }

  /**
   * The rows that pass through a node.
   * @param {TreeNode} node
   */
  rowNumbers({ first, count }) {
    return this.order.subarray(first, first + count);
  }

  /**
   * The whole stacks that pass through a node.
   * @param {TreeNode} node
   * @returns {import("./rows.js").Rows}
   */
  rowsUnder({ first, count }) {
    const { rows } = this;
    if (count === rows.count) return rows;
    const picked = this.order.slice(first, first + count).sort();
    const [start, end, process, sample] = [0, 1, 2, 3].map(() => new Int32Array(count));
    const [value, base] = [0, 1].map(() => new Float64Array(count));
    for (let i = 0; i < count; i++) {
      const row = picked[i];
      start[i] = rows.start[row];
      end[i] = rows.end[row];
      process[i] = rows.process[row];
      sample[i] = rows.sample[row];
      value[i] = rows.value[row];
      base[i] = rows.base[row];
    }
    return { ...rows, count, start, end, process, sample, value, base };
  }

  /**
   * The width of the stacks under `node` that hold a match. Each counts once.
   * @param {TreeNode} node
   * @param {Uint8Array} matches By function.
   */
  matchedWidth(node, matches) {
    const { stacks, functionOfFrame } = this.corpus;
    let width = 0;
    for (const row of this.rowNumbers(node)) {
      const process = this.hasProcesses ? this.rows.process[row] : -1;
      let found = process < 0 ? 0 : matches[functionOfFrame[process]];
      for (let at = this.start[row]; !found && at < this.end[row]; at++)
        found = matches[functionOfFrame[stacks[at]]];
      if (found) width += Math.abs(this.rows.value[row]);
    }
    return width;
  }
}

// Elements and numbers. Text from a profile only ever becomes a text node or a property.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties Or just the class.
 * @param {(Node | string)[]} children
 */
export function build(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, typeof properties === "string" ? { className: properties } : properties);
  made.append(...children);
  return made;
}

/** @param {string} id */
export function pagePart(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces a list of controls, and leaves the keyboard at the same place in it.
 * @param {HTMLElement} container
 * @param {(Node | string)[]} children
 */
export function refill(container, children) {
  const buttons = () => [...container.querySelectorAll("button")];
  const index = buttons().findIndex((button) => button === document.activeElement);
  container.replaceChildren(...children);
  if (index >= 0) (buttons()[index] ?? buttons().at(-1))?.focus({ preventScroll: true });
}

const GROUPED_DIGITS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const NS_PER_UNIT = new Map([
  ["nanoseconds", 1],
  ["microseconds", 1e3],
  ["milliseconds", 1e6],
  ["seconds", 1e9],
]);
/** @type {[number, string][]} */
const TIME_STEPS = [
  [3600e9, "h"],
  [60e9, "min"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
/** @type {[number, string][]} */
const BYTE_STEPS = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
];

/**
 * @param {number} value
 * @param {string} unit
 */
export function showAmount(value, unit) {
  const scale = NS_PER_UNIT.get(unit);
  if (!value || (!scale && unit !== "bytes")) return GROUPED_DIGITS.format(value);
  const steps = scale ? TIME_STEPS : BYTE_STEPS;
  const amount = value * (scale ?? 1);
  const [step, name] = steps.find(([size]) => Math.abs(amount) >= size) ?? steps[steps.length - 1];
  return `${Number((amount / step).toFixed(2))} ${name}`;
}

/**
 * Rounds as the terminal's printf does: a tie, which only eighths can be, goes to the even digit.
 * @param {number} percent
 */
function showPercent(percent) {
  const roundsDown = Math.abs(percent * 8) % 4 === 1;
  return `${(percent - (roundsDown ? Math.sign(percent) / 1000 : 0)).toFixed(2)}%`;
}

/**
 * @param {number} value
 * @param {number} total
 */
export function showShare(value, total) {
  return showPercent(total ? (100 * value) / total : 0);
}

/**
 * A change with its sign, and with its colour or the mark of noise.
 * @param {import("./comparison.js").Change} change
 */
export function buildChange({ percent, isNoise, amount }) {
  const size = amount ?? showPercent(Math.abs(percent));
  if (size === "0.00%" || size === "0") return build("span", "delta muted", size);
  const text = `${percent > 0 ? "+" : "−"}${size}`;
  if (isNoise)
    return build("span", { className: "noise muted", title: "Within noise" }, `${text} ~`);
  return build("span", percent > 0 ? "delta grew" : "delta shrank", text);
}

/**
 * Gives a cell a bar behind its text.
 * @template {HTMLElement} Cell
 * @param {Cell} cell
 * @param {number} fraction
 */
export function withBar(cell, fraction) {
  cell.classList.add("barred");
  cell.style.setProperty("--share", `${Math.min(100, Math.abs(fraction || 0) * 100)}%`);
  return cell;
}

/**
 * At most `length` UTF-16 units, without half a character or half an emoji sequence's joint.
 * @param {string} text
 * @param {number} length
 */
export function cutText(text, length) {
  return text.length <= length
    ? text
    : text.slice(0, length).replace(/\u200d?[\ud800-\udbff]?$/, "");
}

/** @param {string} path */
export function lastPathPart(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

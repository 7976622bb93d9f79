// A function's lines with their shares, and their text where the server has it.

import { fetchSourceText } from "./api.js";
import { cutText, showShare } from "./display.js";
import { plotElement } from "./plot.js";

/** @typedef {Map<number, {self: number, total: number}>} SourceLines */

/**
 * @typedef {object} SourceSubject
 * @property {string} functionName
 * @property {{path: string, lines: SourceLines}[]} files
 * @property {number} total What is 100%.
 * @property {(value: number) => string} formatValue
 * @property {boolean} hasSource
 */

const SOURCE_CONTEXT_LINES = 6;
const SOURCE_MAX_ROWS = 3000;
const SOURCE_MAX_COLUMNS = 500;
const SOURCE_MAX_FILES = 20;

/**
 * @param {SourceLines} lines
 * @param {number} lineCount Of the text, or 0.
 */
function sourceLineNumbers(lines, lineCount) {
  const numbers = new Set(lines.keys());
  for (const line of lines.keys()) {
    const last = line ? Math.min(line + SOURCE_CONTEXT_LINES, lineCount) : 0;
    for (let near = Math.max(line - SOURCE_CONTEXT_LINES, 1); near <= last; near++)
      numbers.add(near);
  }
  return [...numbers].sort((a, b) => a - b);
}

/**
 * @param {HTMLElement} section
 * @param {SourceSubject} subject
 * @param {SourceLines} lines
 * @param {string[]} text
 */
function sourceAddTable(section, { total, formatValue }, lines, text) {
  const table = plotElement(section, "table");
  const head = plotElement(table, "tr");
  const numbers = sourceLineNumbers(lines, text.length);
  const peak = [...lines.values()].reduce((most, line) => Math.max(most, Math.abs(line.total)), 0);

  for (const title of ["self", "total", "line", ""]) plotElement(head, "th", "", title);
  numbers.slice(0, SOURCE_MAX_ROWS).forEach((number, i) => {
    if (i && text.length && number > numbers[i - 1] + 1) {
      const gap = plotElement(table, "tr", "source-gap");
      for (const mark of ["", "", "⋯"]) plotElement(gap, "td", "", mark);
    }
    const row = plotElement(table, "tr");
    const line = lines.get(number) ?? { self: 0, total: 0 };
    for (const value of [line.self, line.total]) {
      const cell = plotElement(row, "td", "", value && total ? showShare(value, total) : "");
      if (value) cell.title = formatValue(value);
    }
    plotElement(row, "td", "source-number", number ? String(number) : "?");
    plotElement(row, "td", "source-text", cutText(text[number - 1] ?? "", SOURCE_MAX_COLUMNS));
    if (Math.abs(line.total) === peak) row.className = "source-hottest";
    if (line.total) {
      row.style.background = `rgb(var(--source-heat) / ${0.06 + (0.34 * Math.abs(line.total)) / peak})`;
    }
  });
  if (numbers.length > SOURCE_MAX_ROWS) {
    plotElement(section, "p", "", `${numbers.length - SOURCE_MAX_ROWS} more lines are not shown.`);
  }
}

/**
 * @param {HTMLElement} section
 * @param {SourceSubject} subject
 * @param {SourceSubject["files"][0]} file
 */
async function sourceFillSection(section, subject, { path, lines }) {
  const heading = plotElement(section, "h3", "", path || "Unknown file");
  /** @type {string[]} */
  let text = [];
  try {
    if (subject.hasSource && path) {
      const found = await fetchSourceText(path);
      text = found.text.replace(/\r?\n$/, "").split(/\r?\n/);
      if (found.path !== path) heading.textContent = `${path} (from ${found.path})`;
      if ([...lines.keys()].some((line) => line > text.length)) {
        plotElement(section, "p", "", "This file is shorter than the one that was compiled.");
      }
    }
  } catch (error) {
    plotElement(section, "p", "", /** @type {Error} */ (error).message);
  }
  sourceAddTable(section, subject, lines, text);
}

/** @param {HTMLElement} container */
export function createSourcePane(container) {
  const root = plotElement(container, "div", "source-pane");
  root.tabIndex = 0;
  root.setAttribute("role", "region");

  /** @param {HTMLElement} section It may have been replaced while its text was on the way. */
  function scrollToHottest(section) {
    const row = section.isConnected && section.querySelector(".source-hottest");
    if (row) row.scrollIntoView({ block: "nearest", inline: "start" });
  }

  return {
    /** @param {SourceSubject} subject */
    show(subject) {
      const files = subject.files.filter(({ lines }) => [...lines.keys()].some(Boolean));
      root.replaceChildren();
      root.setAttribute("aria-label", `Source of ${subject.functionName}`);
      files.slice(0, SOURCE_MAX_FILES).forEach(async (file, i) => {
        const section = plotElement(root, "section");
        await sourceFillSection(section, subject, file);
        if (!i) scrollToHottest(section);
      });
      if (!files.length) {
        plotElement(root, "p", "", `The profile has no line numbers for ${subject.functionName}.`);
      } else if (files.length > SOURCE_MAX_FILES) {
        plotElement(root, "p", "", `${files.length - SOURCE_MAX_FILES} more files are not shown.`);
      } else if (!subject.hasSource) {
        plotElement(
          root,
          "p",
          "",
          "For the text, open the profile with cbpfprof view --source-dir DIR.",
        );
      }
    },
  };
}

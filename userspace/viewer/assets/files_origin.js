// The files that `cbpfprof view` was given: one, their sum, or either against a base.

import { fetchProfiles } from "./api.js";
import { build, pagePart } from "./display.js";
import { FRESH_VIEW } from "./origin.js";

/** @typedef {import("./origin.js").Origin} FilesOriginBase */

/** @param {string} id */
const filePicker = (id) => /** @type {HTMLSelectElement} */ (pagePart(id));

/**
 * Without the folders that all share, which would fill a picker.
 * @param {string[]} paths
 */
function shortenPaths(paths) {
  let folder = paths[0].replace(/[^/]*$/, "");
  while (!paths.every((path) => path.startsWith(folder))) folder = folder.replace(/[^/]*\/$/, "");
  return paths.map((path) => path.slice(folder.length));
}

/** @implements {FilesOriginBase} */
export class FilesOrigin {
  /**
   * @param {import("./state.js").UrlState} state
   * @param {import("./api.js").Sources} sources
   */
  constructor(state, { files, hasSource }) {
    this.state = state;
    this.hasSource = hasSource;
    this.fileCount = files.length;
    if (files.length === 1) pagePart("title").textContent = files[0].name;
    pagePart("files").hidden = files.length === 1;
    const names = shortenPaths(files.map(({ name }) => name));
    for (const key of ["file", "base"]) {
      filePicker(key).append(
        build("option", { value: "" }, "nothing"),
        ...files.map(({ name }, i) => build("option", { value: String(i), title: name }, names[i])),
      );
      filePicker(key).onchange = () => state.push({ ...FRESH_VIEW, [key]: filePicker(key).value });
    }
  }

  /** Empty for the sum, which never holds the base. */
  shownFile() {
    const [file, base] = [this.state.text("file"), this.state.text("base")];
    if (file || this.fileCount !== 2) return file;
    return base === "0" ? "1" : base === "1" ? "0" : "";
  }

  key() {
    return JSON.stringify([this.shownFile(), this.state.text("base")]);
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const asked = { file: this.shownFile() || null, base: this.state.text("base") || null };
    return [await fetchProfiles(asked, signal)];
  }

  showControls() {
    const base = this.state.text("base");
    filePicker("file").options[0].text = base ? "The other files, merged" : "All files, merged";
    filePicker("file").value = this.shownFile();
    filePicker("base").value = base;
  }

  swapped() {
    const file = this.shownFile();
    return file ? { ...FRESH_VIEW, file: this.state.text("base"), base: file } : null;
  }
}

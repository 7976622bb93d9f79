// Everything that the page shows follows from the parameters after the URL's #.

/** @typedef {Record<string, string | number | string[] | null>} StateChanges */

export class UrlState {
  /**
   * @param {URLSearchParams} defaults What holds where the URL is silent.
   * @param {() => void} onChange
   */
  constructor(defaults, onChange) {
    this.defaults = defaults;
    this.onChange = onChange;
    this.params = new URLSearchParams(location.hash.slice(1));
    addEventListener("popstate", () => {
      this.params = new URLSearchParams(location.hash.slice(1));
      onChange();
    });
  }

  /** @param {string} key */
  text(key) {
    return this.params.get(key) ?? this.defaults.get(key) ?? "";
  }

  /** @param {string} key */
  list(key) {
    return this.params.getAll(key);
  }

  /** @param {string} key */
  flag(key) {
    return this.text(key) === "1";
  }

  /** @param {string} key */
  toggle(key) {
    return this.flag(key) ? "0" : "1";
  }

  /**
   * "FROM-TO", which may go on with "-" and a thread's id.
   * @param {string} key
   */
  range(key) {
    const match = /^(\d+(?:\.\d+)?)-(\d+(?:\.\d+)?)(?:-(\d+(?:\.\d+)?))?$/.exec(this.text(key));
    if (!match || Number(match[1]) >= Number(match[2])) return null;
    return {
      from: Number(match[1]),
      to: Number(match[2]),
      thread: match[3] ?? null,
    };
  }

  /**
   * A value that differs whenever one of these parameters does.
   * @param {string[]} keys
   */
  fingerprint(...keys) {
    return JSON.stringify(keys.map((key) => this.list(key)));
  }

  /**
   * Makes a step that the browser's Back undoes.
   * @param {StateChanges} changes
   */
  push(changes) {
    this.write(changes, "pushState");
  }

  /** @param {StateChanges} changes */
  replace(changes) {
    this.write(changes, "replaceState");
  }

  /**
   * @param {StateChanges} changes
   * @param {"pushState" | "replaceState"} method
   */
  write(changes, method) {
    const before = this.params.toString();
    for (const [key, value] of Object.entries(changes)) {
      this.params.delete(key);
      if (Array.isArray(value)) value.forEach((item) => this.params.append(key, item));
      else if (value !== null && String(value) !== (this.defaults.get(key) ?? ""))
        this.params.set(key, String(value));
    }
    this.params.sort();
    if (this.params.toString() === before) return;
    this.onChange();
    history[method](null, "", `#${this.params}`);
  }
}

/** @param {{from: number, to: number, thread?: string | null} | null} range */
export function rangeParameter(range) {
  if (!range) return null;
  const bounds = [range.from, range.to].map((ms) => Number(Math.max(0, ms).toFixed(3)));
  return [...bounds, range.thread ?? []].flat().join("-");
}

// Where profiles come from. This origin is the page itself; files_origin.js and store_origin.js ask
// a server.

/**
 * @typedef {import("./state.js").StateChanges} OriginChanges
 * @typedef {{text: string, undo?: OriginChanges}} Remark A fact about what is shown.
 *
 * @typedef {object} Origin
 * @property {boolean} hasSource
 * @property {() => string} key Differs whenever `load` would give something else.
 * @property {(signal: AbortSignal) => Promise<Uint8Array[]>} load The profile, then any base.
 * @property {() => OriginChanges | null} swapped The state with both sides exchanged.
 * @property {() => string} [waiting] What to say during a load that does more than read.
 * @property {() => void} [showControls]
 * @property {() => Remark[]} [remarks]
 * @property {() => string[]} [otherTypes] Sample types that another load could give.
 * @property {(type: string, isLoaded: boolean) => OriginChanges} [withType]
 */

/** Goes with every move to other data, of which an old zoom or span would hide a chance part. */
export const FRESH_VIEW = { zoom: null, span: null, basespan: null };

/** What `load` throws where there is no fault, and data will come. */
export class NothingYet extends Error {}

/** @param {Element} holder */
function embeddedBytes(holder) {
  // Many times faster, where the browser has it.
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function")
    return /** @type {Uint8Array} */ (Uint8Array.fromBase64(holder.textContent));
  const text = atob(holder.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

/** What the writer of an offline page chose: its title, and where its state starts. */
export function embeddedSettings() {
  const holders = [...document.querySelectorAll('script[data-name]:not([data-name="profile"])')];
  return Object.fromEntries(
    holders.map((holder) => [
      holder.getAttribute("data-name"),
      new TextDecoder().decode(embeddedBytes(holder)),
    ]),
  );
}

/**
 * @param {import("./state.js").UrlState} state
 * @param {Element[]} holders
 * @returns {Origin}
 */
export function embeddedOrigin(state, holders) {
  return {
    hasSource: false,
    key: () => state.fingerprint("swap"),
    load: async () => (state.flag("swap") ? [...holders].reverse() : holders).map(embeddedBytes),
    swapped: () => ({ ...FRESH_VIEW, swap: state.flag("swap") ? null : 1 }),
  };
}

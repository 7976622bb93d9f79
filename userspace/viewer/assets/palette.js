// The colours of frames.

/** Hue and saturation, in the order of FRAME_KINDS. The hues are those of --svg. */
const KIND_TINTS = [
  [30, 90],
  [208, 72],
  [50, 80],
  [112, 48],
  [172, 52],
  [220, 6],
  [258, 48],
];

export class FramePalette {
  /** @param {boolean} isDark */
  constructor(isDark) {
    this.isDark = isDark;
    this.text = "#16161a";
    this.dimText = isDark ? "#a0a4ab" : "#63666d";
    this.outline = isDark ? "#ffffff" : "#16161a";
    this.match = isDark ? "hsl(312 72% 68%)" : "hsl(312 88% 76%)";
    this.unmatched = isDark ? "hsl(220 8% 21%)" : "hsl(220 12% 90%)";
  }

  /**
   * A name always gets the same shade, which sets it apart from its neighbours.
   * @param {number} kind
   * @param {string} name
   */
  ofKind(kind, name) {
    let hash = name.length;
    for (let i = Math.max(0, name.length - 24); i < name.length; i++)
      hash = Math.imul(hash ^ name.charCodeAt(i), 16777619);
    const [hue, saturation] = KIND_TINTS[kind] ?? KIND_TINTS[0];
    const shade = name ? (hash >>> 24) / 255 - 0.5 : 0;
    const turn = name ? ((hash >>> 16) & 255) / 255 - 0.5 : 0;
    const lightness = (this.isDark ? 62 : 75) + shade * 9;
    return `hsl(${Math.round(hue + turn * 10)} ${Math.round(saturation * (this.isDark ? 0.7 : 1))}% ${Math.round(lightness)}%)`;
  }

  /**
   * Red for more than in the base and blue for less, by the ratio of the two. A change of less
   * than a hundredth of `whole` fades, or every stray sample would shout.
   * @param {number} value
   * @param {number} base
   * @param {number} whole
   */
  ofChange(value, base, whole) {
    const change = (value - base) / (Math.max(Math.abs(value), Math.abs(base)) || 1);
    const weight = Math.min(1, Math.sqrt((100 * Math.abs(value - base)) / whole));
    const strength = Math.min(1, Math.abs(change)) ** 0.7 * weight;
    const lightness = this.isDark ? 68 - strength * 8 : 89 - strength * 23;
    const saturation = Math.min(1, strength * 2.5) * (this.isDark ? 74 : 86);
    return `hsl(${change > 0 ? 4 : 215} ${Math.round(saturation)}% ${Math.round(lightness)}%)`;
  }
}

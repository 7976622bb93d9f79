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

/** Offsets of hue and lightness. They are few because a canvas parses each new colour slowly. */
const SHADE_STEPS = [
  [0, 0],
  [-4, 3],
  [4, -3],
  [-4, -2],
  [4, 4],
];

export class FramePalette {
  /** @param {boolean} isDark */
  constructor(isDark) {
    this.isDark = isDark;
    const [vividness, lightness] = isDark ? [0.7, 62] : [1, 75];
    this.shades = KIND_TINTS.map(([hue, saturation]) =>
      SHADE_STEPS.map(
        ([turn, lift]) =>
          `hsl(${hue + turn} ${Math.round(saturation * vividness)}% ${lightness + lift}%)`,
      ),
    );
    this.text = "#16161a";
    this.dimText = isDark ? "#a0a4ab" : "#63666d";
    this.outline = isDark ? "#ffffff" : "#16161a";
    this.match = isDark ? "hsl(312 72% 68%)" : "hsl(312 88% 76%)";
    this.unmatched = isDark ? "hsl(220 8% 21%)" : "hsl(220 12% 90%)";
  }

  /**
   * A name always gets the same shade, which sets it apart from its neighbours.
   * @param {number} kind
   * @param {string} name Empty for the middle shade.
   */
  ofKind(kind, name) {
    let hash = name.length;
    for (let i = Math.max(0, name.length - 24); i < name.length; i++)
      hash = Math.imul(hash ^ name.charCodeAt(i), 16777619);
    return (this.shades[kind] ?? this.shades[0])[(hash >>> 16) % SHADE_STEPS.length];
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

// Which sample type the page shows, and whether a base has the like of it.

/** @typedef {import("./decode.js").Profile} TypedProfile */

/** @param {string} name */
export const isHeapType = (name) => /^(alloc|inuse)_(objects|space)$/.test(name);

/** A level holds at one moment, and is no sum over time. @param {string} name */
export const isLevelType = (name) => /^inuse_(objects|space)$/.test(name);

/**
 * Gives, for a stack's end, the place of the frame that counts as Self: the leaf, or a heap's owner.
 * @param {import("./rows.js").Rows} rows
 * @returns {(end: number) => number}
 */
export function selfFinder({ type, corpus }) {
  return isHeapType(type.name) ? (end) => corpus.owners.get(end) ?? end - 1 : (end) => end - 1;
}

/**
 * Why `base` has nothing to set beside a type of `profile`. Empty if it has.
 * @param {TypedProfile} profile
 * @param {TypedProfile} base
 * @param {import("./decode.js").SampleType} type
 */
export function typeMismatch(profile, base, { name, unit }) {
  const theirs = base.types.find((type) => type.name === name);
  if (!base.types.length) return "the base has no samples";
  if (!theirs)
    return `the base has no sample type "${name}". It has ${base.types.map((type) => type.name).join(", ")}`;
  if (isLevelType(name) && base.readMs < 0) return `the base has no reading of ${name}`;
  if (theirs.unit !== unit) return `the base measures ${name} in ${theirs.unit}, not in ${unit}`;
  const [ours, other] = [profile, base].map(({ periodType }) => periodType.name);
  if (name === "samples" && ours && other && ours !== other)
    return `these are samples of ${ours}, and the base's are of ${other}`;
  return "";
}

/**
 * The type called `asked`; else the profile's own choice, or one that the base has too.
 * @param {TypedProfile} profile
 * @param {TypedProfile | undefined} base
 * @param {string} asked
 * @param {boolean} isRaw
 * @returns {import("./decode.js").SampleType | undefined}
 */
export function chooseType(profile, base, asked, isRaw) {
  const named = (/** @type {string} */ wanted) => profile.types.find(({ name }) => name === wanted);
  const own = profile.types[profile.shownType];
  if (named(asked) || !base || !own) return named(asked) ?? own;

  // Counts of samples that were taken at two rates say nothing. A sum of rates shows time itself.
  const sampled = named(profile.periodType.name);
  const hasTwoRates =
    (isRaw && profile.period !== base.period) || base.types[base.shownType]?.name === sampled?.name;
  const choices = [
    own.name === "samples" && hasTwoRates ? sampled : undefined,
    own,
    ...profile.types,
  ];
  return choices.find((type) => type && !typeMismatch(profile, base, type)) ?? own;
}

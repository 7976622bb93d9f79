// Reads what viewer/encode.h describes.

/** The first six are in the order of `enum frame_kind`. */
export const FRAME_KINDS = [
  "native",
  "kernel",
  "inlined",
  "JIT",
  "interpreted",
  "marker",
  "process",
];
export const KIND_PROCESS = 6;

/**
 * @typedef {object} Frame A line of a function, or a process.
 * @property {number} fn Its index in `Corpus.names`.
 * @property {string} library
 * @property {string} file
 * @property {number} line
 * @property {number} kind
 *
 * @typedef {object} LabelSet
 * @property {[string, string][]} pairs
 * @property {number} process The frame of its `comm`, or -1.
 *
 * @typedef {{name: string, unit: string}} SampleType
 *
 * @typedef {object} Profile
 * @property {number} startMs
 * @property {number} durationMs
 * @property {SampleType[]} types
 * @property {number} shownType
 * @property {SampleType} periodType What a sample is taken for, once in each `period`.
 * @property {number} period
 * @property {number} readMs When its levels were read: 0 if that is not known, -1 if they were not.
 * @property {string[]} comments
 * @property {LabelSet[]} labelSets
 * @property {Int32Array} start For each sample, where its stack starts in `Corpus.stacks`.
 * @property {Int32Array} end
 * @property {Int32Array} labels For each sample, its label set.
 * @property {Float64Array[]} values By type, then by sample.
 * @property {Float64Array} momentMs
 * @property {Uint32Array} momentSample
 *
 * @typedef {object} Corpus Profiles that share their functions, which match by name.
 * @property {Profile[]} profiles
 * @property {string[]} names Of functions and of processes.
 * @property {Map<string, number>} functionByName
 * @property {Frame[]} frames
 * @property {number[]} frameOfFunction The first frame that each function was seen in.
 * @property {Int32Array} functionOfFrame
 * @property {Set<number>} kinds Those that occur.
 * @property {Int32Array} stacks Frames, root first, one stack after the other.
 * @property {Map<number, number>} owners By a stack's end, the place of the frame that owns its
 *   memory, where that is not the leaf.
 */

/**
 * @param {LabelSet} labels
 * @param {string} key
 */
export function labelValue(labels, key) {
  return labels.pairs.find((pair) => pair[0] === key)?.[1];
}

class WireReader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
    /** @type {string[]} */
    this.strings = [];
    this.utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  }

  number() {
    let value = 0;
    for (let scale = 1; this.at < this.bytes.length; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new Error("The profile is cut short.");
  }

  signed() {
    // A double cannot keep the lowest bit of a large number.
    const isNegative = this.bytes[this.at] & 1;
    const half = Math.floor(this.number() / 2);
    return isNegative ? -half - 1 : half;
  }

  length() {
    const length = this.number();
    if (length > this.bytes.length - this.at) throw new Error("The profile is cut short.");
    return length;
  }

  /**
   * @template T
   * @param {() => T} readItem
   */
  list(readItem) {
    return Array.from({ length: this.length() }, readItem);
  }

  string() {
    const index = this.number();
    if (index === this.strings.length) {
      const length = this.length();
      this.strings.push(this.utf8.decode(this.bytes.subarray(this.at, this.at + length)));
      this.at += length;
    }
    return this.strings[index];
  }
}

class CorpusBuilder {
  /** @param {number} capacity A guess at the frames in all stacks. */
  constructor(capacity) {
    /** @type {Corpus} */
    this.corpus = {
      profiles: [],
      names: [],
      functionByName: new Map(),
      frames: [],
      frameOfFunction: [],
      functionOfFrame: new Int32Array(),
      kinds: new Set(),
      owners: new Map(),
      stacks: new Int32Array(capacity),
    };
    this.used = 0;
    /** @type {Map<string, number>} */
    this.processByName = new Map();
  }

  /** @type {(name: string, library: string, file: string, line: number, kind: number) => number} */
  addFrame = (name, library, file, line, kind) => {
    const { names, frames, frameOfFunction, functionByName } = this.corpus;
    const known = kind === KIND_PROCESS ? this.processByName : functionByName;
    let fn = known.get(name);
    if (fn === undefined) {
      fn = names.push(name) - 1;
      known.set(name, fn);
      frameOfFunction.push(frames.length);
    }
    this.corpus.kinds.add(kind);
    return frames.push({ fn, library, file, line, kind }) - 1;
  };

  /** @param {number} frame */
  pushFrame(frame) {
    if (this.used === this.corpus.stacks.length) {
      const grown = new Int32Array(this.used * 2 + 1);
      grown.set(this.corpus.stacks);
      this.corpus.stacks = grown;
    }
    this.corpus.stacks[this.used++] = frame;
  }

  /** @param {WireReader} wire */
  readLocation(wire) {
    const library = wire.string();
    const count = wire.length();
    for (let i = 0; i < count; i++)
      this.addFrame(
        wire.string() || "[unknown]",
        library,
        wire.string(),
        wire.number(),
        wire.number(),
      );
    if (!count) this.addFrame("[unknown]", library, "", 0, 0);
  }

  /**
   * @param {WireReader} wire
   * @param {number[]} locations Each one's first frame, and the frame after its last.
   */
  readStack(wire, locations) {
    const { frames } = this.corpus;
    const count = wire.length();
    for (let i = 0; i < count; i++) {
      const at = wire.number() * 2;
      if (at === locations.length) {
        locations.push(frames.length);
        this.readLocation(wire);
        locations.push(frames.length);
      }
      for (let frame = locations[at]; frame < locations[at + 1]; frame++) this.pushFrame(frame);
    }
    if (!count) this.pushFrame(this.addFrame("[unknown]", "", "", 0, 0));
    const afterOwner = wire.number();
    if (afterOwner) this.corpus.owners.set(this.used, this.used - 1 - afterOwner);
  }

  /**
   * @param {WireReader} wire
   * @returns {LabelSet}
   */
  readLabels(wire) {
    const pairs = wire.list(
      () =>
        /** @type {[string, string]} */ ([wire.string(), wire.string() || String(wire.signed())]),
    );
    const comm = pairs.find(([key]) => key === "comm");
    return { pairs, process: comm ? this.addFrame(comm[1], "", "", 0, KIND_PROCESS) : -1 };
  }

  /**
   * @param {WireReader} wire
   * @param {number} typeCount
   */
  readSamples(wire, typeCount) {
    const count = wire.length();
    const [start, end, labels] = [0, 1, 2].map(() => new Int32Array(count));
    const values = Array.from({ length: typeCount }, () => new Float64Array(count));
    /** @type {LabelSet[]} */
    const labelSets = [];
    /** @type {number[]} */
    const locations = [];
    const stackBounds = [this.used];
    for (let sample = 0; sample < count; sample++) {
      const stack = wire.number();
      if (stack === stackBounds.length - 1) {
        this.readStack(wire, locations);
        stackBounds.push(this.used);
      }
      start[sample] = stackBounds[stack];
      end[sample] = stackBounds[stack + 1];
      labels[sample] = wire.number();
      if (labels[sample] === labelSets.length) labelSets.push(this.readLabels(wire));
      for (let type = 0; type < typeCount; type++) values[type][sample] = wire.signed();
    }
    return { start, end, labels, values, labelSets };
  }

  /**
   * Returns the bytes that follow it.
   * @param {Uint8Array} bytes
   */
  readProfile(bytes) {
    if (String.fromCharCode(...bytes.subarray(0, 4)) !== "cbpv")
      throw new Error("This is not a profile.");
    const wire = new WireReader(bytes.subarray(4));
    const header = {
      startMs: wire.signed(),
      durationMs: wire.signed() / 1e6,
      types: wire.list(() => ({ name: wire.string(), unit: wire.string() })),
      shownType: wire.number(),
      periodType: { name: wire.string(), unit: wire.string() },
      period: wire.signed(),
      readMs: wire.signed(),
      comments: wire.list(() => wire.string()),
    };
    const samples = this.readSamples(wire, header.types.length);
    const momentMs = new Float64Array(wire.length());
    const momentSample = new Uint32Array(momentMs.length);
    for (let i = 0, timeNs = 0; i < momentMs.length; i++) {
      timeNs += wire.signed();
      momentMs[i] = timeNs / 1e6;
      momentSample[i] = wire.number();
    }
    this.corpus.profiles.push({ ...header, ...samples, momentMs, momentSample });
    return wire.bytes.subarray(wire.at);
  }
}

/**
 * @param {Uint8Array[]} encoded Each holds one profile or more.
 * @returns {Corpus}
 */
export function decodeCorpus(encoded) {
  const builder = new CorpusBuilder(encoded.reduce((sum, bytes) => sum + bytes.length, 0));
  for (let bytes of encoded) {
    do bytes = builder.readProfile(bytes);
    while (bytes.length);
  }
  builder.corpus.functionOfFrame = Int32Array.from(builder.corpus.frames, (frame) => frame.fn);
  return builder.corpus;
}

// Optimizes `choose` again and again, for each of its two calls in turn, into the memory of its last
// code. Run with --allow-natives-syntax and --expose-gc. Argument: the number of turns.
/* global process */

const native = (/** @type {string} */ name) => new Function("f", `%${name}(f)`);
const [prepare, optimize, giveUp, forget, keepPlain] = [
  "PrepareFunctionForOptimization",
  "OptimizeFunctionOnNextCall",
  "DeoptimizeFunction",
  "ClearFunctionFeedback",
  "NeverOptimizeFunction",
].map(native);

/** @param {number} rounds */
function left(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (sum * 31 + i) & 0xffff;
  return sum;
}

/** @param {number} rounds */
function right(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (sum * 33 + i) & 0xffff;
  return sum;
}

/** @param {() => boolean} side @param {number} rounds */
function choose(side, rounds) {
  const result = side()
    ? right(rounds) // tag: right
    : left(rounds); // tag: left
  return result;
}

// Each is inlined, which leaves one call in `choose`, at the same offset for both.
const sides = [() => false, () => true];

[left, right].forEach((spin) => keepPlain(spin));
for (let turn = 0; turn < Number(process.argv[2]); turn++) {
  const side = sides[turn % 2];
  prepare(side);
  prepare(choose);
  choose(side, 1);
  choose(side, 1);
  optimize(choose);
  choose(side, 5e5);
  giveUp(choose);
  forget(choose);
  globalThis.gc?.();
  globalThis.gc?.();
}

// Spins under 30 frames of JavaScript, of which about 7 are Node's loader. Argument: seconds.
const v8 = require("node:v8");

v8.setFlagsFromString("--no-turbo-inlining");

const DEPTH = 22;
const end = Date.now() + 1000 * Number(process.argv[2]);

/** @param {number} sum */
function spin(sum) {
  for (let i = 0; i < 20000; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}

/** @type {(sum: number) => number} */
let outermost = spin;
for (let level = 0; level < DEPTH; level++) {
  const source = `return function level${level}(sum) { return next(sum) + 1; }`;
  outermost = new Function("next", source)(outermost);
}
while (Date.now() < end) outermost(1);

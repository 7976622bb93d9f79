// Gives the memory of each function to a later one of the same shape. `madeN` is only ever called by
// `viaN`. Run with --expose-gc and --no-compilation-cache. Argument: the number of functions.
/* global process, require */
const vm = require("node:vm");

const KINDS = 7;
const callers = Array.from({ length: KINDS }, (_, n) =>
  vm.runInThisContext(`(function via${n}(made) { return made(1) + 1; })`),
);

for (let n = 0; n < Number(process.argv[2]); n++) {
  const body = "for (let i = 0; i < 3e5; i++) s = (s * 31 + i) & 0xffff; return s;";
  callers[n % KINDS](vm.runInThisContext(`(function made${n % KINDS}(s) { ${body} })`));
  globalThis.gc?.();
  globalThis.gc?.();
}

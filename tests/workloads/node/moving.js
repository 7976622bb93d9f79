// Makes and drops functions while the heap is compacted. `outerN` only ever calls `innerN`, on line
// N + 1 of scriptN.js. Run with --expose-gc. Argument: seconds of CPU.
/* global process, require */
const vm = require("node:vm");

const start = process.cpuUsage();
/** @type {Function[]} */
const kept = [];

for (let n = 0; process.cpuUsage(start).user < Number(process.argv[2]) * 1e6; n++) {
  const inner = `function inner${n}(s) { for (let i = 0; i < 2e4; i++) s = (s * 31 + i) | 0; return s; }`;
  const source = `${"\n".repeat(n)}(function outer${n}() { ${inner} return inner${n}(1); })`;
  kept[n % 5] = vm.runInThisContext(source, { filename: `script${n}.js` });
  for (let round = 0; round < 10; round++) for (const outer of kept) outer();
  if (n % 4 === 0) globalThis.gc?.();
}

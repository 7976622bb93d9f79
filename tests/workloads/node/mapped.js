// mapped.js URL COUNT MS: between two gates, runs COUNT scripts for MS of CPU each. All name the
// source map at URL, and have a function `i` at column 10.
/* global Buffer, process, require */
const fs = require("fs");
const vm = require("vm");

const [url, count, ms] = process.argv.slice(2);
const code = `(function i(n){let s=0;while(n--)s=s*31+n|0;return s})\n//# sourceMappingURL=${url}`;

function gate() {
  fs.writeSync(1, "ready\n");
  fs.readSync(0, Buffer.alloc(1));
}

gate();
const kept = [];
for (let number = 0; number < count; number++) {
  const start = process.cpuUsage();
  kept.push(vm.runInThisContext(code, { filename: `/app/${number}.js` }));
  while (process.cpuUsage(start).user < ms * 1000) kept[number](50000);
}
gate();

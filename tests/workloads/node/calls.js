// Calls that do next to nothing, one of them through a builtin. Argument: seconds of CPU.
/* global process, require */
const fs = require("node:fs");

const items = [1, 2, 3];

/** @param {number} item */
function fourth(item) {
  return item > 0;
}

/** @param {number} item */
function third(item) {
  return fourth(item) && Number.isFinite(item);
}

function second() {
  return items.every(third) ? 1 : 0;
}

function first() {
  let sum = 0;
  for (let i = 0; i < 5000; i++) sum += second();
  return sum;
}

const start = process.cpuUsage();
fs.writeFileSync("/proc/thread-self/comm", "chain");
while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) first();
fs.writeFileSync("/proc/thread-self/comm", "node");

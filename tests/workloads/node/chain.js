// A known chain of calls, through a builtin's callback. Arguments: seconds of CPU, and workers.
/* global process, require, __filename */
const fs = require("node:fs");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

/** @param {number} sum @param {number} i */
function mix(sum, i) {
  return (Math.imul(sum ^ (sum >>> 7), 31) + (sum % (i + 3))) | 0; // tag: mix
}

/** @param {number} sum */
function größe(sum) {
  for (let i = 0; i < 20000; i++) sum = mix(sum, i); // tag: leaf
  return sum;
}

class Basket {
  items = [1, 2];

  /** @param {number} item */
  weigh(item) {
    return größe(item); // tag: weigh
  }

  sort() {
    return this.items.sort((a, b) => this.weigh(a) - this.weigh(b)); // tag: callback
  }
}

const shop = {};

/** @param {Basket} basket */
shop.inner = function (basket) {
  return basket.sort().length; // tag: inner
};

/** @param {Basket} basket */
function 中間(basket) {
  return shop.inner(basket) + 1; // tag: middle
}

/** @param {Basket} basket */
function outer(basket) {
  let sum = 0;
  for (let i = 0; i < 20; i++) sum += 中間(basket); // tag: outer
  return sum;
}

/** @param {number} seconds */
function run(seconds) {
  const start = process.cpuUsage();
  fs.writeFileSync("/proc/thread-self/comm", "chain");
  while (process.cpuUsage(start).user < seconds * 1e6) {
    outer(new Basket()); // tag: run
  }
  fs.writeFileSync("/proc/thread-self/comm", "node");
}

const [seconds, workers] = isMainThread ? process.argv.slice(2).map(Number) : [workerData, 0];
for (let i = 0; i < workers; i++) new Worker(__filename, { workerData: seconds });
if (!workers) run(seconds); // tag: top

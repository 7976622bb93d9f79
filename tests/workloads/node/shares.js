// Three functions with work in the proportion 1 : 3 : 6. Argument: seconds of CPU.
/* global process */

/** @param {number} sum */
function light(sum) {
  for (let i = 0; i < 10000; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}

/** @param {number} sum */
function medium(sum) {
  for (let i = 0; i < 30000; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}

/** @param {number} sum */
function heavy(sum) {
  for (let i = 0; i < 60000; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}

const start = process.cpuUsage();
while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) heavy(medium(light(1)));

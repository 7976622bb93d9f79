// A call from a loop that is small enough for Maglev to peel. Argument: seconds of CPU.
/* global process */

/** @param {number} rounds */
function spin(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (sum * 31 + i) | 0; // tag: spin
  return sum;
}

function repeat() {
  let bits = 0;
  for (let i = 0; i < 100; i++) {
    bits ^= spin(3000); // tag: call
  }
  return bits;
}

for (const start = process.cpuUsage(); process.cpuUsage(start).user < Number(process.argv[2]) * 1e6; )
  repeat();

// One builtin calls another that makes no frame. Argument: seconds of CPU.
/* global process */
const numbers = Array.from({ length: 100000 }, (_, n) => n + 0.5);

function check() {
  while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) numbers.every(Number.isFinite);
}

const start = process.cpuUsage();
check();

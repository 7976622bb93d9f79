// One builtin calls another that makes no frame. Arguments: seconds of CPU, and "bound".
/* global process */
const numbers = Array.from({ length: 100000 }, (_, n) => n + 0.5);

const isFinite = process.argv[3] ? Number.isFinite.bind(null, 1, 2, 3) : Number.isFinite;

function check() {
  while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) numbers.every(isFinite);
}

const start = process.cpuUsage();
check();

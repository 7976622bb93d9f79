// Spins from the top level of a module, after it has waited. Argument: seconds of CPU.
export let sum = 0;

function spin() {
  for (let i = 0; i < 1e6; i++) sum = (Math.imul(sum, 31) + i) | 0;
}

const start = await process.cpuUsage();
while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) spin();

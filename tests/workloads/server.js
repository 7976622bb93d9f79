// With "serve", answers HTTP on loopback until stdin ends. Otherwise works for a moment.
const http = require("node:http");

function checksum(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (Math.imul(sum, 31) + i) | 0;
  return sum;
}

function handleRequest(request, response) {
  response.end(`${checksum(200000)}\n`);
}

if (process.argv[2] === "serve") {
  const server = http.createServer(handleRequest);
  server.listen(0, "127.0.0.1", () => console.log(server.address().port));
  process.stdin.on("end", () => process.exit()).resume();
} else {
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < 400000) process.exitCode = checksum(200000) === 0.5 ? 1 : 0;
}

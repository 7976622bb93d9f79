# Collects garbage, and then runs code that makes none. Argument: seconds of CPU time for each.
require_relative "clock"

KEPT = Array.new(200_000) { Object.new }

def collect = GC.start

def count
  i = 0
  i += 1 while i < 100_000
end

for_cpu_seconds(Float(ARGV[0])) { collect }
for_cpu_seconds(Float(ARGV[0])) { count }

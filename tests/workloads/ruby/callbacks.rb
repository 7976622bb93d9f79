# Enters and leaves Ruby code from C all the time, and raises and switches fibers too, so that
# samples land on calls that are half made. Argument: seconds of CPU time.
require_relative "clock"

Key = Struct.new(:number) do
  def hash = number
  def <=>(other) = number <=> other.number
end

KEYS = Array.new(50) { |number| Key.new(number * 37 % 50) }
PARTNER = Fiber.new { Fiber.yield while true }

def refuse = raise(ArgumentError)
def by_sort = KEYS.sort
def by_hash = KEYS.uniq
def by_yield = KEYS.sum { |key| key.number }
def by_switch = PARTNER.resume

def by_raise
  KEYS.sum { refuse }
rescue ArgumentError
  nil
end

def round
  by_sort
  by_hash
  by_yield
  by_switch
  by_raise
end

for_cpu_seconds(Float(ARGV[0])) { round }

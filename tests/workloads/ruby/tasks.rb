# Spins in threads, fibers and a forked child. Argument: seconds of CPU time for each.
require_relative "clock"

SECONDS = Float(ARGV[0])

def spin
  for_cpu_seconds(SECONDS) do
    i = 0
    i += 1 while i < 10_000
  end
end

def in_main = spin
def in_thread = spin
def in_other_thread = spin
def in_fiber = spin
def in_thread_fiber = spin
def in_enumerator = spin
def in_child = spin

in_main
[Thread.new { in_thread }, Thread.new { in_other_thread }].each(&:join)
Fiber.new { in_fiber }.resume
Thread.new { Fiber.new { in_thread_fiber }.resume }.join
Enumerator.new { |out| out << in_enumerator }.next
Process.wait(fork { in_child })
in_main

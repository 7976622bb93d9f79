# Runs code of which half then dies, and stops the collector's sweep when new interned strings have
# taken the slots of the dead labels and paths. It waits at a gate before and after, so that a test
# can keep the profiler from looking in between.
def spin
  i = 0
  i += 1 while i < 50_000
end

# The line "warm" gives the profiler something to sample, and leaves the gate shut.
def gate
  loop do
    puts "ready"
    $stdout.flush
    break unless $stdin.gets == "warm\n"

    10.times { spin }
  end
end

def run_once(name)
  maker = Class.new
  maker.class_eval("def #{name} = [1].each { spin }", "#{name}.rb", 1)
  maker.new.send(name)
  maker
end

def sweeps? = GC.latest_gc_info(:state) == :sweeping

gate
GC.disable
# These labels lie in earlier pages than the code that will share them.
texts = Array.new(100) { |n| [-"block in dying#{n}", -"dying#{n}.rb"] }
$ballast = Array.new(200_000) { Object.new }.select.with_index { |_, n| n.even? }
$living = Array.new(100) do |n|
  run_once("dying#{n}")
  run_once("living#{n}")
end
texts.clear
GC.enable
GC.start(immediate_sweep: false)
strangers = []
strangers << -"stranger#{strangers.size}" while strangers.size < 8000 && sweeps?
gate

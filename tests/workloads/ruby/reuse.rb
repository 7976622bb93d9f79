# Makes, runs and frees methods and evals of two names in turn, so that each gets the other's
# addresses. Each calls a method that lasts, by which the right name is known.
# Argument: seconds of CPU time.
require_relative "clock"

def spin
  i = 0
  i += 1 while i < 200_000
end

def under_ant = spin
def under_bee = spin
def beside_ant = spin
def beside_bee = spin

def run_once(name)
  maker = Class.new
  maker.class_eval("def #{name} = [1].map { under_#{name} }", "#{name}.rb", 1)
  maker.new.send(name)
end

for_cpu_seconds(Float(ARGV[0])) do
  %w[ant bee ant].each do |name|
    run_once(name)
    GC.start
    eval("beside_#{name}", nil, "#{name}.rb", 1)
    GC.start
  end
end

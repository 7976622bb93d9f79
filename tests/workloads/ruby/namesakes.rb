# Makes, runs and frees code of one name from two files in turn, so that each gets the other's
# addresses. Each calls a method that lasts, by which the right file is known.
# Arguments: "method" or "eval", and seconds of CPU time.
require_relative "clock"

def spin
  i = 0
  i += 1 while i < 200_000
end

def under_ant = spin
def under_bee = spin

def run_method(name)
  maker = Class.new
  maker.class_eval("def work = [1].map { under_#{name} }", "#{name}.rb", 1)
  maker.new.work
  maker
end

def run_eval(name) = eval("proc { [1].map { under_#{name} } }", nil, "#{name}.rb", 1).tap(&:call)

for_cpu_seconds(Float(ARGV[1])) do
  %w[ant bee ant].each do |name|
    send("run_#{ARGV[0]}", name)
    GC.start
  end
end

# These stay, so both files are sure to be named.
$kept = %w[ant bee].flat_map { |name| Array.new(10) { send("run_#{ARGV[0]}", name) } }
sleep 0.1

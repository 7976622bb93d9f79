# Spins under each kind of frame in turn. Argument: seconds of CPU time for each.
require_relative "clock"

SECONDS = Float(ARGV[0])

def spin
  for_cpu_seconds(SECONDS) do
    i = 0
    i += 1 while i < 10_000
  end
end

module Tools
  module_function

  def sharpen = spin
end

module Audit
  def count = super
end

Pair = Struct.new(:left) do
  def swap = spin
end

class Shelf
  prepend Audit

  def count = spin
  def original = spin
  alias renamed original
  def +(_other) = spin
  def method_missing(_name) = spin
  def nested = [1].map { [2].map { spin } }
  def escape = -> { spin }
  def borrow = Object.new.instance_eval { spin }
  def descend(depth) = depth.zero? ? spin : descend(depth - 1)

  def recover
    raise "missing"
  rescue RuntimeError
    spin
  end

  def self.generate
    define_method(:generated) { [1].map { spin } }
  end
  generate

  # Its call is further into the code than the first block of the table of lines.
  class_eval("def long\n#{"@stock = [@stock].size\n" * 400}spin\nend", "long.rb", 1)
end

shelf = Shelf.new
lone = Object.new
def lone.only = spin

# Twice, so that no kind has only the first samples of the process, or its last.
rounds = 0
while (rounds += 1) <= 2
  spin
  Tools.sharpen
  Pair.new.swap
  Class.new { def nameless = spin }.new.nameless
  lone.only
  shelf.count
  shelf.renamed
  shelf + 1
  shelf.absent
  shelf.nested
  shelf.escape.call
  shelf.borrow
  shelf.descend(300)
  shelf.recover
  shelf.generated
  shelf.long
end

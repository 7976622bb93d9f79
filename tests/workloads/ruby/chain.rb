# Spins under a known chain of methods, blocks and C methods. Argument: seconds of CPU time.
# It waits for a line of input before and after.
require_relative "clock"

module Shop
  module Scale
    def größe(rounds)
      i = 0
      i += 1 while i < rounds # tag: leaf
      i
    end
  end

  class Shelf
    include Scale

    def self.open(seconds)
      shelf = new
      for_cpu_seconds(seconds) { shelf.order } # tag: open
    end

    def order
      "order 12" =~ /\d+/ # special variables take the place of the method entry
      [1].sort_by do |item| # tag: order
        weigh(item) # tag: block
      end
    end

    def weigh(item)
      größe(400_000 * item) # tag: weigh
    end
  end
end

def gate
  puts "ready"
  $stdout.flush
  $stdin.gets
end

gate
Shop::Shelf.open(Float(ARGV[0])) # tag: main
gate

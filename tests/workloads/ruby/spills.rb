# Under ZJIT, `wide` has a native frame with slots that it never writes, and `litter` has just left
# return addresses there. Argument: seconds of CPU time.
require_relative "clock"

def litter(depth) = depth.zero? ? [1].sum { 1 } : [[1]].flatten.sort_by { litter(depth - 1) }.size

def wide(a, b, c, rare)
  if rare
    d, e, f, g, h, j, k, l, m, n = a + 1, b + 2, c + 3, a + b, b + c, a + c, a * 2, b * 2, c * 2, a * b
    litter(0)
    return d + e + f + g + h + j + k + l + m + n
  end
  i = 0
  i += 1 while i < 20_000
  i
end

def round(depth)
  return round(depth - 1) + 1 if depth.positive?

  litter(2)
  wide(1, 2, 3, false)
end

3.times { wide(1, 2, 3, true) }
for_cpu_seconds(Float(ARGV[0])) { 8.times { |depth| round(depth) } }

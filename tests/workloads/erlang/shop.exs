# A chain that is known in advance. Argument: milliseconds of CPU time.
defmodule Shop.Cart do
  def weigh(0, sum), do: sum
  def weigh(n, sum), do: weigh(n - 1, rem(sum * 3 + n, 65_521))
end

defmodule Shop do
  def order(items) do
    weights = Enum.map(items, fn item -> Shop.Cart.weigh(item, 1) + 1 end) # tag: order
    length(weights)
  end

  def repeat(deadline) do
    order([500_000]) # tag: repeat
    cpu_ms() < deadline and repeat(deadline)
  end

  def cpu_ms, do: elem(:erlang.statistics(:runtime), 0)
end

[ms] = System.argv()
Shop.repeat(Shop.cpu_ms() + String.to_integer(ms))

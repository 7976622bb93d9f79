#!/bin/sh
# Ruby, for ever in a chain of a singleton method, a C method, a block and two methods.
cat >"$1/chain.rb" <<'RUBY'
class Shelf
  def self.outer = [new].map { |shelf| shelf.middle }
  def middle = inner

  def inner
    i = 0
    i = (i + 1) % 1000 while true
  end
end

Shelf.outer
RUBY
exec ruby --disable-gems "$1/chain.rb"

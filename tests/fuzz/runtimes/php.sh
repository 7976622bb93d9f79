#!/bin/sh
# A chain with a method, a closure, an internal function and a generator that waits for another.
cat >"$1/chain.php" <<'END'
<?php
function inner() { for ($i = 0;; $i++); yield; }
function waits() { yield from inner(); }
class Shop
{
    static function middle() { array_map(function () { foreach (waits() as $item); }, [1]); }
}
function outer() { Shop::middle(); }
outer();
END
# A root that was only unpacked has no link named php.
exec "$(command -v php || command -v php8.2)" -n "$1/chain.php"

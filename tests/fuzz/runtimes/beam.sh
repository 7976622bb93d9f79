#!/bin/sh
# Erlang, for ever in outer/1, middle/1 and inner/2 on one scheduler.
cat >"$1/chain.erl" <<'END'
-module(chain).
-export([outer/1]).
outer(N) -> outer(middle(N) band 255).
middle(N) -> inner(1000000, N) + 1.
inner(0, Sum) -> Sum;
inner(N, Sum) -> inner(N - 1, (Sum * 3 + N) band 65535).
END
erl +S 1 -noshell -eval "{ok, _} = compile:file(\"$1/chain\", [{outdir, \"$1\"}]), halt()."
exec erl +S 1 +SDcpu 1 +SDio 1 +sbwt none -noshell -pa "$1" -eval 'chain:outer(1).'

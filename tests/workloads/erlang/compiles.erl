%% Runs the compiler on one file, again and again, between two gates.
%% Usage: erl -run compiles main MILLISECONDS FILE
-module(compiles).
-export([main/1]).

main([Ms, File]) ->
    {ok, Forms} = epp:parse_file(File, []),
    compile(Forms),
    gate(),
    repeat(Forms, shop:cpu_ms() + list_to_integer(Ms)),
    gate(),
    halt().

gate() ->
    io:format("ready~n"),
    io:get_line("").

repeat(Forms, Deadline) ->
    compile(Forms),
    shop:cpu_ms() < Deadline andalso repeat(Forms, Deadline).

compile(Forms) ->
    {ok, _, _} = compile:forms(Forms, [no_spawn_compiler_process]).

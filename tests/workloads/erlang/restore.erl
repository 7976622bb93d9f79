%% Runs the module `usual`, lets `other` have its memory for a moment, and then restores it. The
%% caller in this module tells which of the two runs. It waits at a gate before and after the swap,
%% so that a test can keep the profiler from looking in between. Usage: erl -run restore main
-module(restore).
-export([main/0]).

main() ->
    [Usual, Other] = [compile(Name) || Name <- ["usual", "other"]],
    load(Usual),
    gate(),
    [in_usual() || _ <- lists:seq(1, 10)],
    gate(),
    swap(Usual, Other),
    in_other(),
    stay(10000000, 1),
    swap(Other, Usual),
    in_usual(),
    gate(),
    halt().

%% The line "warm" gives the profiler something to sample, and leaves the gate shut.
gate() ->
    io:format("ready~n"),
    case io:get_line("") of
        "warm\n" ->
            in_usual(),
            gate();
        _ ->
            ok
    end.

compile(Name) ->
    Text = [
        "-module(" ++ Name ++ ").",
        "-export([spin/2]).",
        "spin(0, S) -> S; spin(I, S) -> spin(I - 1, (S * 3 + I) band 65535)."
    ],
    {ok, Module, Code} = compile:forms([parse(Form) || Form <- Text]),
    {Module, Code}.

parse(Text) ->
    {ok, Tokens, _} = erl_scan:string(Text),
    {ok, Form} = erl_parse:parse_form(Tokens),
    Form.

load({Module, Code}) -> {module, Module} = code:load_binary(Module, "plugin", Code).

swap({Module, _}, Next) ->
    code:delete(Module),
    code:purge(Module),
    load(Next).

in_usual() -> usual:spin(10000000, 1) + 1.
in_other() -> other:spin(10000000, 1) + 2.

stay(0, S) -> S;
stay(I, S) -> stay(I - 1, (S * 3 + I) band 65535).

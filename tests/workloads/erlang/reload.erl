%% Loads ever new versions of one module, each of the same size and so soon at the same address.
%% In version N, the caller is turn_N/0 and its callee spin_N/2; the caller of both is in this
%% module, and tells whether N is odd. Usage: erl -run reload main VERSIONS
-module(reload).
-export([main/1]).

main([Count]) ->
    Versions = [{N, compile(N)} || N <- lists:seq(100, 99 + list_to_integer(Count))],
    [run(N, Code) || {N, Code} <- Versions],
    halt().

compile(N) ->
    Text = [
        "-module(plugin).",
        "-export([turn_N/0]).",
        "turn_N() -> spin_N(5000000, 1) + 1.",
        "spin_N(0, S) -> S; spin_N(I, S) -> spin_N(I - 1, (S * 3 + I) band 65535)."
    ],
    Forms = [parse(string:replace(Form, "_N", [$_ | integer_to_list(N)], all)) || Form <- Text],
    {ok, plugin, Code} = compile:forms(Forms),
    Code.

parse(Text) ->
    {ok, Tokens, _} = erl_scan:string(lists:flatten(Text)),
    {ok, Form} = erl_parse:parse_form(Tokens),
    Form.

run(N, Code) ->
    {module, plugin} = code:load_binary(plugin, "plugin", Code),
    Turn = list_to_atom("turn_" ++ integer_to_list(N)),
    case N rem 2 of
        0 -> even(Turn);
        1 -> odd(Turn)
    end,
    code:delete(plugin),
    code:purge(plugin).

even(Turn) -> plugin:Turn() + 1.
odd(Turn) -> plugin:Turn() + 2.

%% Call chains that are known in advance. Usage: erl -run shop main MILLISECONDS SCENE...
%% Each scene runs for that much CPU time. A comment "tag: NAME" marks a line for the tests.
-module(shop).
-export([main/1, cpu_ms/0]).

main([Ms | Scenes]) ->
    [scene(Scene, list_to_integer(Ms)) || Scene <- Scenes],
    halt().

scene("gate", _) ->
    io:format("ready~n"),
    case io:get_line("") of
        "warm\n" -> scene("warm", 10), scene("gate", 0);
        _ -> ok
    end;
scene("trace", _) ->
    erlang:trace_pattern({?MODULE, '_', '_'}, true, [call_time]),
    erlang:trace(new, true, [call, silent]);
scene(Scene, Ms) ->
    {_, Monitor} = spawn_monitor(fun() -> run(list_to_atom(Scene), Ms) end),
    receive {'DOWN', Monitor, _, _, normal} -> ok; {'DOWN', _, _, _, Why} -> exit(Why) end.

run(Scene, Ms) ->
    repeat(Scene, input(Scene), cpu_ms() + Ms), % tag: run
    id(ok).

cpu_ms() -> element(1, statistics(runtime)).

repeat(Scene, Input, Deadline) ->
    step(Scene, Input), % tag: repeat
    cpu_ms() < Deadline andalso repeat(Scene, Input, Deadline).

input(warm) -> binary:copy(<<"x">>, 100000);
input(bif) -> lists:seq(1, 300);
input(compare) -> {lists:seq(1, 3000), lists:reverse(lists:seq(3000, 1, -1))};
input(stale) -> {{1, 2, 3, 4}, {1, 2, 3, 5}, {1, 2, 3, 6}, {1, 2, 3, 7}};
input(nif) -> binary:copy(<<"x">>, 100000);
input(dirty_gc) -> lists:seq(1, 1000000);
input(_) -> none.

step(warm, Binary) -> erlang:crc32(Binary);
step(chain, _) -> order(20);
step(bif, List) -> hash(List, 300);
step(map, _) -> put_keys(#{a => 0, b => 0}, a, 100000);
step(compare, {A, B}) -> compare(A, B, 300);
step(gc, _) -> collect(300);
step(nif, Binary) -> search(Binary);
step(dirty, _) -> crunch();
step(dirty_gc, Large) -> sweep(Large);
step(stale, Keys) -> alternate(20000, Keys);
step(throw, _) -> attempt(10000);
step(deep, _) -> dive(100000);
step(sleep, _) -> wait_dirty().

%% Keeps the call before it from being a tail call.
id(X) -> erlang:yield(), X.

order(N) ->
    Weights = lists:map(fun(Item) -> weigh(Item) + 1 end, [N]), % tag: order
    length(Weights).

weigh(Item) ->
    try
        'größe'(Item * 50000, 1) + 1 % tag: weigh
    catch
        error:_ -> 0
    end.

'größe'(0, Sum) -> Sum; 'größe'(N, Sum) -> 'größe'(N - 1, (Sum * 3 + N) band 65535). % tag: leaf

hash(_, 0) -> ok;
hash(List, N) ->
    Hash = erlang:phash2(List), % tag: hash
    hash(List, N - 1 + Hash div (1 bsl 40)).

%% The JIT calls C for this without telling the process where its stack is.
compare(_, _, 0) -> ok;
compare(A, B, _) when A < B -> error(differ);
compare(A, B, N) -> compare(A, B, N - 1).

%% From OTP 27 on, this calls C through shared code, with a return address that is not aligned.
put_keys(Map, _, 0) -> Map;
put_keys(Map, Key, N) -> put_keys(Map#{Key => N}, Key, N - 1).

collect(0) -> ok;
collect(N) ->
    Kept = lists:seq(1, 500),
    erlang:garbage_collect(),
    collect(N - length(Kept) div 500).

search(Binary) ->
    Buffer = prim_buffer:new(),
    prim_buffer:write(Buffer, [Binary]),
    search(Buffer, 300).

search(_, 0) -> ok;
search(Buffer, N) ->
    not_found = prim_buffer:find_byte_index(Buffer, $y),
    search(Buffer, N - 1).

crunch() ->
    id(erts_debug:dirty_cpu(wait, 20)),
    ok.

sweep(Large) ->
    erlang:garbage_collect(),
    hd(Large).

wait_dirty() ->
    id(erts_debug:dirty_io(wait, 20)),
    ok.

%% `wide` makes its frame where the calls of `first` have just left their return addresses, and
%% fills it slowly.
alternate(0, _) -> ok;
alternate(N, Keys) ->
    Sum = first(N) + length(wide(Keys)),
    alternate(N - 1 + (Sum bsr 50), Keys).

first(N) -> second(N) + 1.
second(N) -> third(N) + 2.
third(N) -> fourth(N) + 3.
fourth(N) -> N band 255.

wide({K1, K2, K3, K4}) ->
    A = K1 < K2,
    B = K2 < K3,
    C = K3 < K4,
    D = K4 < K1,
    N = fifth(A),
    [A, B, C, D | N].

fifth(X) -> [X].

attempt(0) -> ok;
attempt(N) ->
    try relay(N) catch throw:_ -> ok end,
    attempt(N - 1).

relay(N) -> fail(N) + 1.
fail(N) when N > 0 -> throw(N);
fail(N) -> first(N) + first(N + 1) + N.

dive(0) -> 'größe'(3000000, 1);
dive(N) -> dive(N - 1) + 1.

#!/usr/bin/env escript
%%! +S 1 +sbwt none
%% Spins under a stack of 30 Erlang frames, each of another function. Argument: seconds.
-module(deep_erlang).
-mode(compile).
-export([main/1]).

main([Seconds]) ->
    timer:apply_after(1000 * list_to_integer(Seconds), erlang, halt, []),
    level30(1 bsl 58).

level1(0) -> 0;
level1(N) -> level1(N - 1).
level2(N) -> level1(N) + 1.
level3(N) -> level2(N) + 1.
level4(N) -> level3(N) + 1.
level5(N) -> level4(N) + 1.
level6(N) -> level5(N) + 1.
level7(N) -> level6(N) + 1.
level8(N) -> level7(N) + 1.
level9(N) -> level8(N) + 1.
level10(N) -> level9(N) + 1.
level11(N) -> level10(N) + 1.
level12(N) -> level11(N) + 1.
level13(N) -> level12(N) + 1.
level14(N) -> level13(N) + 1.
level15(N) -> level14(N) + 1.
level16(N) -> level15(N) + 1.
level17(N) -> level16(N) + 1.
level18(N) -> level17(N) + 1.
level19(N) -> level18(N) + 1.
level20(N) -> level19(N) + 1.
level21(N) -> level20(N) + 1.
level22(N) -> level21(N) + 1.
level23(N) -> level22(N) + 1.
level24(N) -> level23(N) + 1.
level25(N) -> level24(N) + 1.
level26(N) -> level25(N) + 1.
level27(N) -> level26(N) + 1.
level28(N) -> level27(N) + 1.
level29(N) -> level28(N) + 1.
level30(N) -> level29(N) + 1.

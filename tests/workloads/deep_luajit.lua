-- Spins under a stack of 30 Lua frames, each of another function. Argument: seconds of CPU time.
local Deep = {}

function Deep.level1(deadline)
    while os.clock() < deadline do
        for _ = 1, 10000000 do end
    end
end

function Deep.level2(deadline) Deep.level1(deadline) end
function Deep.level3(deadline) Deep.level2(deadline) end
function Deep.level4(deadline) Deep.level3(deadline) end
function Deep.level5(deadline) Deep.level4(deadline) end
function Deep.level6(deadline) Deep.level5(deadline) end
function Deep.level7(deadline) Deep.level6(deadline) end
function Deep.level8(deadline) Deep.level7(deadline) end
function Deep.level9(deadline) Deep.level8(deadline) end
function Deep.level10(deadline) Deep.level9(deadline) end
function Deep.level11(deadline) Deep.level10(deadline) end
function Deep.level12(deadline) Deep.level11(deadline) end
function Deep.level13(deadline) Deep.level12(deadline) end
function Deep.level14(deadline) Deep.level13(deadline) end
function Deep.level15(deadline) Deep.level14(deadline) end
function Deep.level16(deadline) Deep.level15(deadline) end
function Deep.level17(deadline) Deep.level16(deadline) end
function Deep.level18(deadline) Deep.level17(deadline) end
function Deep.level19(deadline) Deep.level18(deadline) end
function Deep.level20(deadline) Deep.level19(deadline) end
function Deep.level21(deadline) Deep.level20(deadline) end
function Deep.level22(deadline) Deep.level21(deadline) end
function Deep.level23(deadline) Deep.level22(deadline) end
function Deep.level24(deadline) Deep.level23(deadline) end
function Deep.level25(deadline) Deep.level24(deadline) end
function Deep.level26(deadline) Deep.level25(deadline) end
function Deep.level27(deadline) Deep.level26(deadline) end
function Deep.level28(deadline) Deep.level27(deadline) end
function Deep.level29(deadline) Deep.level28(deadline) end

Deep.level29(tonumber(arg[1]))

-- A request's handler, for nginx.
local Shelf = require("shop")
local web = {}

local function render(weight)
    local parts = {}
    for i = 1, 200 do parts[i] = ngx.md5(i .. ":" .. weight) end
    return table.concat(parts, "\n")
end

function web.handle()
    local weight = Shelf.new():order(100000)
    ngx.sleep(0.001)
    ngx.print(render(weight))
end

return web

# WEBrick on a free port of loopback, which it prints.
require "webrick"

module Shop
  class Orders < WEBrick::HTTPServlet::AbstractServlet
    def do_GET(_request, response)
      response.body = total(20_000).to_s
    end

    def total(count)
      i = sum = 0
      sum += (i += 1) % 7 while i < count
      sum
    end
  end
end

server = WEBrick::HTTPServer.new(
  BindAddress: "127.0.0.1", Port: 0, Logger: WEBrick::Log.new(File::NULL), AccessLog: [],
  AcceptCallback: ->(socket) { socket.setsockopt(:TCP, :NODELAY, true) }
)
server.mount("/", Shop::Orders)
puts server.config[:Port]
$stdout.flush
server.start

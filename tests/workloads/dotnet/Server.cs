using System;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Text.Json;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

namespace Shop;

/// <summary>Kestrel on a free port of loopback, whose URL it prints.</summary>
static class Server
{
    record Line(int Number, string Name);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string Render(int count) =>
        JsonSerializer.Serialize(Enumerable.Range(0, count).Select(i => new Line(i, $"item {i}")));

    static async Task Handle(HttpContext context)
    {
        await Task.Yield();
        await context.Response.WriteAsync(Render(50));
    }

    static void Main()
    {
        var options = new WebApplicationOptions { ContentRootPath = AppContext.BaseDirectory };
        var builder = WebApplication.CreateSlimBuilder(options);
        builder.Logging.ClearProviders();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        var app = builder.Build();
        app.MapGet("/", Handle);
        app.Start();
        Console.WriteLine(app.Urls.First());
        app.WaitForShutdown();
    }
}

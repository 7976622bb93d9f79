using System;
using System.IO;
using System.Linq;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

// Usage: HOST ASSEMBLY OUTPUT FILE... Makes a single-file program, as `dotnet publish` does.
string name = Path.GetFileNameWithoutExtension(args[1]);
string host = Path.Join(Path.GetDirectoryName(args[1]), name);
HostWriter.CreateAppHost(args[0], host, Path.GetFileName(args[1]));
var files = args[3..].Append(args[1]).Append(host).Select(path => new FileSpec(path, Path.GetFileName(path)));
new Bundler(name, args[2], targetFrameworkVersion: Environment.Version).GenerateBundle(files.ToList());

"""Debian's nginx with its Lua module, with a private configuration on loopback."""

import os
import shutil
import socket
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from .processes import TIMEOUT_S, Child, wait_until
from .profiler import PROGRAM
from .workloads import SOURCES

HANDLER = "handle"
PACKAGES = PROGRAM.parent / "lua-packages"

CONFIG = """
load_module {modules}/ndk_http_module.so;
load_module {modules}/ngx_http_lua_module.so;
daemon off;
user nobody nogroup;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 1000000;
    lua_package_path "{root}/?.lua;{packages}/usr/share/lua/5.1/?.lua;;";
    init_by_lua_block {{ require("web") }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ content_by_lua_block {{ require("web").handle() }} }}
    }}
}}
"""


def unpacked(pattern: str) -> Path:
    """A file of the packages that make has unpacked."""
    found = sorted(PACKAGES.glob(pattern))
    return found[-1] if found else pytest.skip(f"make has not unpacked {pattern}")


def _answers(url: str, server: Child, log: Path) -> bool:
    assert server.poll() is None, log.read_text()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=TIMEOUT_S) as reply:
            return bool(reply.read())
    except OSError:
        return False


@contextmanager
def serve(folder: Path, prefix: Sequence[object] = ()) -> Iterator[tuple[str, str]]:
    """Yields a URL and the function that handles it. The folder `nginx` gets the master's PID."""
    nginx, modules = unpacked("usr/sbin/nginx"), unpacked("usr/lib/nginx/modules")
    libraries = {str(path.parent) for path in PACKAGES.glob("**/lib*.so.*")}
    environment = os.environ | {"LD_LIBRARY_PATH": ":".join(libraries)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    folder = folder / "nginx"
    folder.mkdir()
    log = folder / "error.log"

    # The worker is not root, so it cannot enter `folder`.
    with TemporaryDirectory(prefix="cbpfprof-pages-") as root:
        Path(root).chmod(0o755)
        for name in ("web.lua", "shop.lua"):
            shutil.copy(SOURCES / "luajit" / name, root)
        config = CONFIG.format(modules=modules, root=root, packages=PACKAGES, port=port)
        (folder / "nginx.conf").write_text(config)
        server = Child(*prefix, nginx, "-p", folder, "-c", "nginx.conf", "-e", log, env=environment)
        try:
            url = f"http://127.0.0.1:{port}/"
            wait_until(lambda: _answers(url, server, log))
            yield url, HANDLER
        finally:
            server.stop()

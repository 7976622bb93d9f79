"""Apache with mod_php, and php-fpm behind Apache, each with a private configuration on loopback."""

import os
import shutil
import socket
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from .processes import TIMEOUT_S, Child
from .profiler import PROGRAM
from .workloads import ROOT

HANDLER = "App\\Controller::handle"
WORKERS = 2
MODULES = Path("/usr/lib/apache2/modules")
NOBODY = 65534


def _find(pattern: str, package: str) -> Path:
    """Among what is installed, or else what make has unpacked."""
    for root in (Path("/"), PROGRAM.parent / "php-servers"):
        if found := sorted(root.glob(pattern)):
            return found[-1]
    return pytest.skip(f"{package} is not installed")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _apache_config(folder: Path, port: int, root: Path, php: list[str]) -> str:
    lines = [
        f"LoadModule mpm_prefork_module {MODULES}/mod_mpm_prefork.so",
        f"LoadModule authz_core_module {MODULES}/mod_authz_core.so",
        f"Listen 127.0.0.1:{port}",
        "ServerName localhost",
        f"DefaultRuntimeDir {folder}",
        f"PidFile {folder}/apache.pid",
        f"ErrorLog {folder}/apache.log",
        f"DocumentRoot {root}",
        f"User #{NOBODY}",
        f"Group #{NOBODY}",
        "MaxKeepAliveRequests 0",
        f"StartServers {WORKERS}",
        "MinSpareServers 1",
        f"MaxRequestWorkers {2 * WORKERS}",
    ]
    return "\n".join([*lines, *php, ""])


def _fpm_config(folder: Path, port: int) -> str:
    lines = ["[global]", f"error_log = {folder}/fpm.log", "[pool]", f"listen = 127.0.0.1:{port}"]
    lines += [f"user = {NOBODY}", f"group = {NOBODY}", "pm = static"]
    return "\n".join([*lines, f"pm.max_children = {WORKERS}", ""])


def _wait_for(url: str, servers: list[Child], folder: Path) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline and all(server.poll() is None for server in servers):
        try:
            with opener.open(url, timeout=TIMEOUT_S) as reply:
                assert b"<?php" not in reply.read(), "the page was not run"
                return
        except OSError:
            time.sleep(0.02)
    raise AssertionError([log.read_text() for log in folder.glob("*.log")])


@contextmanager
def serve(
    folder: Path,
    prefix: Sequence[object] = (),
    *,
    fpm: bool = False,
    settings: Sequence[str] = (),
    pages: dict[str, str] | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields a URL and the function that handles it. `settings` are lines of php.ini, and `pages`
    are more files to serve beside that URL's. With `fpm`, `prefix` is put before both servers."""
    apache = _find("usr/sbin/apache2", "apache2-bin")
    folder = folder / ("php-fpm" if fpm else "mod_php")
    folder.mkdir()
    (folder / "php.ini").write_text("\n".join([*settings, ""]))
    environment = os.environ | {"PHPRC": str(folder), "PHP_INI_SCAN_DIR": ""}
    port = _free_port()
    commands: list[list[object]] = [[apache, "-d", folder, "-f", "apache.conf", "-DFOREGROUND"]]
    if fpm:
        fpm_port = _free_port()
        (folder / "fpm.conf").write_text(_fpm_config(folder, fpm_port))
        commands += [[_find("usr/sbin/php-fpm8*", "php-fpm"), "-F", "-y", folder / "fpm.conf"]]
        php = [
            f"LoadModule proxy_module {MODULES}/mod_proxy.so",
            f"LoadModule proxy_fcgi_module {MODULES}/mod_proxy_fcgi.so",
            f"SetHandler proxy:fcgi://127.0.0.1:{fpm_port}",
        ]
    else:
        module = _find("usr/lib/apache2/modules/libphp8*.so", "libapache2-mod-php")
        php = [f"LoadModule php_module {module}", "SetHandler application/x-httpd-php"]
        php += [f"LoadModule include_module {MODULES}/mod_include.so", "<Files *.shtml>"]
        php += ["SetHandler None", "SetOutputFilter INCLUDES", "Options +Includes", "</Files>"]

    with ExitStack() as cleanup:
        # The workers are not root, so they cannot enter `folder`.
        root = Path(cleanup.enter_context(TemporaryDirectory(prefix="cbpfprof-pages-")))
        shutil.copy(ROOT / "tests/workloads/php/index.php", root)
        for name, text in (pages or {}).items():
            (root / name).write_text(text)
        for path in (root, *root.iterdir()):
            path.chmod(0o755)
            os.utime(path, (1, 1))  # opcache leaves a file alone that has just been written
        (folder / "apache.conf").write_text(_apache_config(folder, port, root, php))
        log = cleanup.enter_context((folder / "stderr.log").open("wb"))
        servers = []
        for command in commands:
            servers.append(Child(*prefix, *command, env=environment, stderr=log))
            cleanup.callback(servers[-1].stop)
        url = f"http://127.0.0.1:{port}/index.php"
        _wait_for(url, servers, folder)
        yield url, HANDLER

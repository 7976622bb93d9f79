"""Real shells that have loaded our completion, and say what they offer for a line's last word."""

import contextlib
import os
import shlex
import subprocess
import threading
from pathlib import Path

from .processes import TIMEOUT_S, Child

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")

# Ctrl-T puts every match on the line. Ctrl-O prints the line to stdout, and clears it.
BASH_KEYS = r"""
bind '"\C-t": insert-completions'
bind -x '"\C-o": printf "%s\n" "$READLINE_LINE"; READLINE_LINE='
"""
ZSH_KEYS = """
fpath=($HOME $fpath)
autoload -Uz compinit; compinit -u -D
insert_all() { _main_complete; compstate[insert]=all }
zle -C insert_all complete-word insert_all
show() { print -r -- $BUFFER >&$results; BUFFER= }
zle -N show
exec {results}>&1
bindkey -e; bindkey '^T' insert_all; bindkey '^O' show
"""


def _bare(words: list[str]) -> set[str]:
    """Without what a shell adds, to go on typing after."""
    return {word.rstrip("=,/") for word in words}


class TerminalShell:
    """bash or zsh, typed at through a terminal."""

    def __init__(self, command: list[str], folder: Path, env: dict[str, str]) -> None:
        self.terminal, far_end = os.openpty()
        self.process = Child(*command, stdin=far_end, stderr=far_end, cwd=folder, env=env)
        os.close(far_end)
        self.drain = threading.Thread(target=self._discard_the_screen, daemon=True)
        self.drain.start()
        assert self.process.read_line() == "ready"

    def _discard_the_screen(self) -> None:
        with contextlib.suppress(OSError):
            while os.read(self.terminal, 1 << 16):
                pass

    def offers(self, line: str) -> set[str]:
        os.write(self.terminal, f"{line}\x14\x0f".encode())
        result = self.process.read_line()
        return set() if result == line else _bare(shlex.split(result[line.rindex(" ") :]))

    def close(self) -> None:
        self.process.stop()
        self.drain.join(TIMEOUT_S)
        os.close(self.terminal)


class Fish:
    def __init__(self, script: Path, folder: Path, env: dict[str, str]) -> None:
        self.script, self.folder, self.env = script, folder, env

    def offers(self, line: str) -> set[str]:
        command = ["fish", "-c", "source $argv[1]; complete -C $argv[2]", self.script, line]
        options = {"cwd": self.folder, "env": self.env, "timeout": TIMEOUT_S}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.stderr == ""
        return _bare([row.split("\t")[0] for row in result.stdout.splitlines()])

    def close(self) -> None:
        pass


def start(name: str, program: Path, home: Path, folder: Path) -> TerminalShell | Fish:
    """`name` is bash, plain-bash (without the bash-completion package), zsh or fish."""
    env = {"HOME": str(home), "PATH": f"{program.parent}:/usr/bin:/bin", "TERM": "vt100"}
    script = home / "_cbpfprof"
    script.write_bytes(subprocess.check_output([program, "completion", name.split("-")[-1]]))
    if name == "fish":
        return Fish(script, folder, env)
    # Until the shell reads a line, the terminal would act on the keys itself.
    ready = "stty -icanon -iexten; echo ready\n"
    if name == "zsh":
        (home / ".zshrc").write_text(ZSH_KEYS + ready)
        return TerminalShell(["zsh", "-d", "-i"], folder, env)
    package = f". {BASH_COMPLETION}\n" if name == "bash" else ""
    (home / ".bashrc").write_text(f"{package}. ~/_cbpfprof\n{BASH_KEYS}{ready}")
    return TerminalShell(["bash", "-i"], folder, env)

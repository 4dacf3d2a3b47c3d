"""Run somstream commands under the restrictions of Windows that can be imitated on Linux.

Start it with `-X warn_default_encoding`. Each input line is a JSON list of an output path and a command's arguments.
Each output line is that command's exit status. somstream, but not the libraries that it uses, sees Windows' modules.
"""

import builtins
import gc
import json
import os
import re
import signal
import socket
import sys
import types
import warnings
from contextlib import redirect_stdout
from pathlib import Path

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_NAME_PATTERN = re.compile(
    r"fork|get(e?[ug]id|pgid|loadavg)|[fl]?chown|killpg|mkfifo|nice|p(read|write)|sched_\w+|setsid|statvfs|sysconf|uname"
    r"|O_(CLOEXEC|DIRECTORY|NOFOLLOW|NONBLOCK)|SIG(ALRM|CHLD|HUP|KILL|PIPE|QUIT|USR\d)|alarm|setitimer|AF_UNIX"
)
RESERVED_CHARACTERS = set('<>:"|?*')


def create_windows_module(module, **overrides):
    windows_module = types.ModuleType(module.__name__)

    def get_attribute(name):
        if POSIX_NAME_PATTERN.fullmatch(name):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r} on Windows")
        return getattr(module, name)

    vars(windows_module).update(overrides, __getattr__=get_attribute)
    return windows_module


def hide_posix_from_somstream():
    windows_modules = {
        "os": create_windows_module(os, name="nt"),
        "signal": create_windows_module(signal),
        "socket": create_windows_module(socket),
        "sys": create_windows_module(sys, platform="win32"),
    }
    import_module = builtins.__import__

    def import_windows_module(name, module_globals=None, *arguments, **options):
        if (module_globals or {}).get("__name__", "").startswith("somstream."):
            if name in POSIX_MODULES:
                raise ModuleNotFoundError(f"No module named {name!r} on Windows")
            if name in windows_modules:
                return windows_modules[name]
        return import_module(name, module_globals, *arguments, **options)

    builtins.__import__ = import_windows_module


def check_file_operation(event, arguments):
    """Windows neither renames nor deletes an open file, and reserves some characters in file names."""
    if event not in ("open", "os.rename", "os.remove") or isinstance(arguments[0], int):
        return
    if event == "open":
        if arguments[2] & os.O_CREAT and RESERVED_CHARACTERS & set(Path(os.fsdecode(arguments[0])).name):
            raise OSError(22, "Windows does not allow this file name", arguments[0])
        return
    directory_descriptor = arguments[-1]
    directory = Path(f"/proc/self/fd/{directory_descriptor}" if directory_descriptor >= 0 else "")
    open_paths = {os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()}
    for path in arguments[: 2 if event == "os.rename" else 1]:
        if os.path.realpath(directory / os.fsdecode(path)) in open_paths:
            raise PermissionError(13, "Windows does not rename or delete an open file", path)


def run_command(output_path, *arguments):
    from somstream.cli.app import main

    sys.argv = ["somstream", *arguments]
    with Path(output_path).open("w", encoding="cp1252", newline="\r\n") as output, redirect_stdout(output):
        try:
            main()
        except SystemExit as exit_request:
            return exit_request.code or 0
    return 0


if __name__ == "__main__":
    warnings.filterwarnings("error", category=EncodingWarning, module="somstream")
    hide_posix_from_somstream()
    sys.addaudithook(check_file_operation)
    for line in sys.stdin:
        print(run_command(*json.loads(line)), flush=True)
        gc.unfreeze()  # `main` freezes all objects, as it expects the process to end
        gc.collect()  # closes the files that the end of a process would close

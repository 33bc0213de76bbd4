"""The program that a pane runs: it claims a launch, and then becomes the agent.

`launch_files` copies this file into the launch's folder and adds the call to `start`, so it can use
only the standard library. It isn't a shell script because a shell refuses, changes or drops some
variables, such as UID in bash.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes 7 ms, for its enums.
import os
import resource
import sys


def start(
    *,
    argv: list[bytes],
    env: dict[bytes, bytes],
    folder: bytes,
    umask: int,
    open_files: int,
    our_socket: bytes,
    claim: bytes,
    spool: bytes,
    fifo: bytes | None,
    errors: bytes,
) -> None:
    """`fifo` is the input of a headless agent. An agent on screen has none."""
    pane = {name: os.environb.get(name, b"") for name in (b"TERM", b"TMUX", b"TMUX_PANE")}
    socket = pane[b"TMUX"].rsplit(b",", 2)[0]
    try:
        os.symlink(b"%d %s %s" % (os.getpid(), pane[b"TMUX_PANE"], socket), claim)
    except (FileExistsError, FileNotFoundError):
        return  # A daemon has given up on this launch.
    output = os.open(spool, os.O_WRONLY | os.O_APPEND)
    if fifo:
        os.dup2(0, 9)  # tmux hangs up on a pane whose terminal is closed.
        os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        os.dup2(os.open(fifo, os.O_RDWR), 0)  # As a writer too, so its input outlasts a daemon.
        os.dup2(output, 1)
        del pane[b"TMUX"], pane[b"TMUX_PANE"]
    os.write(output, b"\n")  # Wakes the daemon.
    os.umask(umask)
    os.chdir(folder)
    if socket == our_socket:  # A person's own pane has their limit already.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if open_files != soft and (hard == resource.RLIM_INFINITY or open_files <= hard):
            resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, hard))
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, and exec would pass that on.
        signal.signal(ignored, signal.SIG_DFL)
    # Nothing of the tmux server's environment gets through, but for what describes the pane.
    os.execve(argv[0], argv, pane | env | {b"PWD": folder})


def explain(kind: type[BaseException], error: BaseException, traceback: object) -> None:
    """Prints one line for the daemon to report. A traceback would quote the environment."""
    if isinstance(error, OSError):
        print(f"{os.fsdecode(error.filename or 'launch')}: {error.strerror}", file=sys.stderr)
    else:
        print(f"launch: {str(error) or kind.__name__}", file=sys.stderr)

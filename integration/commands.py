"""Runs the `threadline` script in a fork of a process that has done its first imports.

Python's start and those imports are most of a command's cost. Each command is still a process of
its own, with pipes, and exits as usual. What it imports on demand, it still has to import.
"""

import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress


class Commands:
    """The process to fork from. It has imported the command's entry point and `modules`."""

    def __init__(self, *modules):
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno()), *modules],
                # A relay calls nobody, and the system's certificates are slow to load.
                env={"LANG": "C.UTF-8", "SSL_CERT_FILE": os.devnull},
                cwd="/",
                pass_fds=[theirs.fileno()],
                # Python sets up its streams once, for the kind of file that they are then.
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )

    def close(self):
        self._requests.close()
        errors = self._server.communicate()[1]
        assert not errors, errors.decode()

    def start(self, argv, env, cwd, stderr=None):
        """Like `Popen`, with a pipe for each stream, unless `stderr` is a file."""
        (input_, feed), (output, out), (errors, err) = os.pipe(), os.pipe(), os.pipe()
        ours, theirs = socket.socketpair()
        streams = [input_, out, stderr.fileno() if stderr else err]
        socket.send_fds(self._requests, [b"."], [theirs.fileno(), *streams])
        for passed in (theirs.detach(), input_, out, err):
            os.close(passed)
        with ours:
            ours.sendall(json.dumps([argv, env, cwd], default=os.fsdecode).encode() + b"\n")
            return Command(argv, ours.makefile("rb"), feed, output, errors)


class Command:
    """A running command, with the parts of `Popen` that the tests use."""

    def __init__(self, argv, reports, stdin, stdout, stderr):
        import psutil  # Not at the top, where every command would have it imported.

        self.args, self._reports, self.process = argv, reports, None
        self.stdin = os.fdopen(stdin, "wb")
        self.stdout, self.stderr = os.fdopen(stdout, "rb"), os.fdopen(stderr, "rb")
        with suppress(psutil.NoSuchProcess):
            self.process = psutil.Process(int(reports.readline()))

    def kill(self):
        if self.process and self.process.is_running():
            self.process.kill()

    def communicate(self, input=b"", timeout=None):
        from concurrent.futures import ThreadPoolExecutor

        if self._reports.closed:
            return b"", b""

        def feed():
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input)

        with self._reports, self.stdout, self.stderr, ThreadPoolExecutor(4) as pool:
            jobs = feed, self.stdout.read, self.stderr.read, self._reports.readline
            try:
                _, output, errors, status = pool.map(lambda job: job(), jobs, timeout=timeout)
            except BaseException:
                self.kill()
                raise
        self.returncode = int(status)
        return output, errors


def serve(requests):
    """Returns only in the process of a command, with its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return run_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def run_and_report(connection, *streams):
    """Forks the command, and stays to report its pid and its exit status."""
    with open(connection, "rb", closefd=False) as lines:
        request = json.loads(lines.readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if (pid := os.fork()) == 0:
        os.close(connection)
        return request
    os.closerange(0, 3)
    with suppress(OSError):  # The test may be over.
        os.write(connection, b"%d\n" % pid)
        os.write(connection, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


if __name__ == "__main__":
    for module in ("threadline_cli.main", *sys.argv[2:]):
        importlib.import_module(module)
    gc.freeze()
    sys.argv, env, cwd = serve(socket.socket(fileno=int(sys.argv[1])))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with open(sys.argv[0]) as script:
        code = compile(script.read(), script.name, "exec")
    exec(code, {"__name__": "__main__"})

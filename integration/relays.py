"""Real relays, a real PostgreSQL, and a proxy to put in front of them. All are on loopback."""

import glob
import http.client
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from integration.sandbox import until


class Postgres:
    def __init__(self):
        initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
        self.bin, self.root = (
            Path(initdb).resolve().parent,
            tempfile.mkdtemp(prefix="tl-", dir="/tmp"),
        )
        self.options = {"cwd": "/", "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self.root, "nobody")
            self.options["user"] = "nobody"
        self.run("initdb", "-D", f"{self.root}/data", "-U", "test", "-A", "trust", "--no-sync")
        serve = ["-D", f"{self.root}/data", "-k", self.root, "-c", "listen_addresses=", "-F"]
        self.process = subprocess.Popen(
            [self.bin / "postgres", *serve], stderr=subprocess.DEVNULL, **self.options
        )
        ready = [self.bin / "pg_isready", "-q", "-h", self.root, "-U", "test"]
        until(lambda: subprocess.run(ready, **self.options).returncode == 0, "PostgreSQL")
        self._names = count()

    def run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.run(command, check=True, capture_output=True, **self.options).stdout

    def sql(self, url, statement):
        return self.run("psql", "-Atc", statement, url).decode()

    def database(self):
        self.run("createdb", "-h", self.root, "-U", "test", name := f"relay{next(self._names)}")
        return f"postgresql://test@/{name}?host={self.root}"

    def close(self):
        self.process.send_signal(3)  # SIGQUIT: at once.
        self.process.wait()
        shutil.rmtree(self.root)


class Relay:
    """Forked, unless it is given the `command` to run."""

    def __init__(self, world, *arguments, command=None):
        self.world, self.arguments, self.command, self.port = world, arguments, command, 0
        self.log = world.root / "relay.log"
        self.start()

    def start(self):
        serve = ["relay", "serve", "--listen", f"127.0.0.1:{self.port}", "--json", *self.arguments]
        with self.log.open("a") as log:
            # A relay calls nobody, and the system's certificates are slow to load.
            env = {"THREADLINE_HOME": str(self.world.root / "relay"), "SSL_CERT_FILE": os.devnull}
            if self.command:
                self.process = self.world.start(self.command, *serve, env=env, stderr=log)
            else:
                self.process = self.world.start_relay(serve, env, log)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.communicate()


class Proxy(ThreadingHTTPServer):
    """Keeps all traffic, takes its relays in turn, and lets a test meddle with fetched mail."""

    daemon_threads = True

    def __init__(self, *relays, tls=None):
        super().__init__(("127.0.0.1", 0), Forward)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}/under/here"
        self.relays, self.turns, self.traffic = relays, count(), []
        self.meddle = lambda mail: mail
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # Both ends get killed here.


class Forward(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        proxy, status, answer = self.server, 502, b"Bad gateway"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay = proxy.relays[next(proxy.turns) % len(proxy.relays)]
        upstream = http.client.HTTPConnection("127.0.0.1", relay.port)
        with suppress(OSError, http.client.HTTPException):
            upstream.request(
                self.command, self.path.removeprefix("/under/here"), body, self.headers
            )
            response = upstream.getresponse()
            answer, status = response.read(), response.status
        upstream.close()
        proxy.traffic += [body, answer]
        if status == 200 and self.path.endswith("/fetch"):
            answer = json.dumps({"mail": proxy.meddle(json.loads(answer)["mail"])[:200]}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy_for(*relays, **options):
    with Proxy(*relays, **options) as proxy:
        try:
            yield proxy
        finally:
            proxy.shutdown()


def pair(alice, guest, url, name="bob", access="read", **options):
    """Alice shares her agent `api`, and the guest knows her as alice."""
    if not alice.client.relay()["url"]:
        alice.client.add_agent("api", alice.folder)
        alice.client.use_relay(url)
    code = alice.client.invite(name, ["api"], access, **options)["code"]
    assert guest.client.join(code, "alice")["state"] == "active"
    guest.default = "api@alice"

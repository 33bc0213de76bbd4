"""An HTTP proxy on loopback that records what it is asked for, and forwards nothing."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class RecordingProxy(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.targets = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.targets.append(self.path)
        self.send_error(502)

    do_GET = do_HEAD = do_CONNECT = do_POST

    def log_message(self, format, *args):
        pass

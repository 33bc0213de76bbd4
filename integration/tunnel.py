"""On loopback: an owner's HTTPS tunnel, and a service that takes push notices."""

import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST = "tunnel.test"  # The tests' Chromium takes this name for 127.0.0.1.
_BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def _self_signed(path):
    key, now, pem = (
        ec.generate_private_key(ec.SECP256R1()),
        datetime.now(UTC),
        serialization.Encoding.PEM,
    )
    name = x509.Name.from_rfc4514_string(f"CN={HOST}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


class _Running:
    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Forward(BaseRequestHandler):
    def handle(self):
        with suppress(OSError), self.server.tls.wrap_socket(self.request, True) as outer:
            try:
                inner = socket.create_connection(("127.0.0.1", self.server.target))
            except ConnectionRefusedError:
                outer.recv(1 << 16)
                return outer.sendall(_BAD_GATEWAY)
            with inner:
                while True:
                    source = select.select([outer, inner], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return None
                    (inner if source is outer else outer).sendall(data)


class Tunnel(_Running, ThreadingTCPServer):
    """Ends TLS, and passes the bytes on to a port, with the browser's Host and Origin."""

    daemon_threads = True

    def __init__(self, target, folder):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target, self.tls = target, _self_signed(folder / "tunnel.pem")
        self.url = f"https://{HOST}:{self.server_address[1]}"
        self.start()


class _Push(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.received.append((self.headers, text))
        self.send_response(204)
        self.end_headers()


class PushService(_Running, HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Push)
        self.url, self.received = f"http://127.0.0.1:{self.server_port}", []
        self.start()

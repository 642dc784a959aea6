"""A proxy in front of a test's API server, which answers some requests with a fault instead."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from apps.devtools.stack.ports import HOST


@contextmanager
def meddling(kubernetes, meddle):
    """Yields a kubeconfig for the sync job. `meddle(method, url)` returns a status to fail with, another URL to ask
    instead, or None to pass.
    """
    upstream = kubernetes.client(kubernetes.sync_token)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(OSError, httpx.HTTPError):
                outcome = meddle(self.command, self.path)
                if isinstance(outcome, int):
                    self.fail(outcome)
                    return
                headers = {"Content-Type": self.headers["Content-Type"]}
                with upstream.stream(self.command, outcome or self.path, content=body, headers=headers) as response:
                    self.answer(response.status_code, response.iter_bytes())

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

        def fail(self, status):
            fault = {"kind": "Status", "code": status, "message": f"injected {status}"}
            if "watch=true" in self.path:  # as the API server ends a watch that has expired
                status, fault = 200, {"type": "ERROR", "object": fault}
            self.answer(status, [json.dumps(fault).encode() + b"\n"])

        def answer(self, status, chunks):
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield kubernetes.config("proxied", "unused", f"http://{HOST}:{server.server_port}")
        finally:
            server.shutdown()

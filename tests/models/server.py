"""A small HTTP server on loopback, which answers as a test tells it to."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    #: Bytes are sent as they are, a generator's parts one by one, and anything else as JSON.
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: object


@contextlib.contextmanager
def serving(answer, *, keep_alive=False):
    """Yields the address, and the requests so far. `answer` turns a request into a reply, or None to hang up."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"
        disable_nagle_algorithm = True

        def handle_any(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, self.path, dict(self.headers), json.loads(content or "null"))
            requests.append(request)
            if (reply := answer(request)) is None:
                return
            parts, headers = reply.body, reply.headers
            if not hasattr(parts, "__next__"):
                parts = [parts if isinstance(parts, bytes) else json.dumps(parts).encode()]
                headers = {"Content-Length": len(parts[0]), **headers}
            with contextlib.suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                for part in parts if self.command != "HEAD" else ():
                    self.wfile.write(part)

        do_GET = do_HEAD = do_POST = handle_any  # noqa: N815

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.005])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
            thread.join()

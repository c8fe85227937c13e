"""Usage: scripted_engine.py FOLDER PORT [fail]. A server with a child that ignores SIGTERM, as an engine may have."""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STUBBORN = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(600)"
)


class Handler(BaseHTTPRequestHandler):
    loading = 2

    def do_GET(self):
        Handler.loading -= 1
        self.reply(503 if self.loading >= 0 else 200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" in body:  # The message is the choice to give.
            choice = json.loads(body["messages"][-1]["content"])
            return self.reply(400 if body.get("stop") == ["never sent"] else 200, {"choices": [choice]})
        if body["prompt"] == "crash":
            print("CUDA out of memory", flush=True)
            os._exit(1)
        seen = [self.loading < 0, os.environ["CUDA_VISIBLE_DEVICES"], "Authorization" in self.headers]
        return self.reply(200, {"choices": [{"text": json.dumps(seen), "finish_reason": "stop"}]})

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    child = subprocess.Popen([sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE)
    child.stdout.readline()
    Path(sys.argv[1], "pids").write_text(f"{os.getpid()} {child.pid}")
    if "fail" in sys.argv:
        sys.exit("\n" * 99 + "The weights do not fit.")
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()

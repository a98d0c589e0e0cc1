"""A fleet's system on loopback, which checks each webhook with the specification's library."""

import base64
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status = 204  # None never answers
        self.refused = set()  # these vehicles get a 500
        self.attempts, self.accepted, self.paths = [], [], set()
        self.closing = threading.Event()

    def changes(self, count):
        """Wait for so many accepted changes, and return all."""
        wait_until(lambda: len(self.accepted) >= count)
        data = [each["data"] for each in self.accepted]
        return [(each["vehicle"], each["previous_state"], each["state"]) for each in data]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        message = standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
        status = 500 if message["data"]["vehicle"] in receiver.refused else receiver.status
        receiver.attempts.append((self.headers["webhook-id"], body))
        if status is None:
            receiver.closing.wait()
            return
        if status < 300:
            receiver.accepted.append(message)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.paths.add(self.path)
        return is_valid

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02]).start()
        try:
            yield receiver
        finally:
            receiver.closing.set()
            receiver.shutdown()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)

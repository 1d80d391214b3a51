"""A server on the loopback address that fails as it is told, and stores to put on it."""

from datetime import timedelta

import numpy as np
from samples import write

from benchmarks.server import Handler

KEY, SECRET = "made-up-key", "made-up-secret"
BACKOFF = {"init_backoff": timedelta(milliseconds=1), "max_backoff": timedelta(milliseconds=5), "base": 2}
IMPATIENT = {"retry_config": {"max_retries": 3, "backoff": BACKOFF, "retry_timeout": timedelta(seconds=30)}}


class Faulty(Handler):
    """`server.fault(request)` gives a status to answer with, the name of a fault, or None."""

    def answer(self, status, headers, body):
        self.status, self.length = status, len(body)
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self)
        if isinstance(fault, int):
            super().answer(fault, {}, b"")
        elif fault == "ignored range":
            body = (self.server.root / self.path[1:]).read_bytes()
            super().answer(200, {"ETag": headers["ETag"], "Content-Length": str(len(body))}, body)
        elif fault == "corrupt":
            super().answer(status, headers, (~np.frombuffer(body, np.uint8)).tobytes())
        elif fault != "dropped":
            super().answer(status, headers, body[: len(body) // 2] if fault == "short" else body)
        self.close_connection = fault in ("dropped", "short")


def url_of(server, path):
    return f"{server.url}/{path.name}"


def upload(path, options, prefix):
    import obstore

    bucket = obstore.store.from_url("s3://data", **options)
    for file in [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]:
        bucket.put(f"{prefix}/{file.relative_to(path.parent)}", file)
    return f"s3://data/{prefix}/{path.name}"


def noise(path, count=2000, **options):
    images = np.random.default_rng(0).integers(0, 255, (count, 64, 64), np.uint8)
    return write(path, {"id": np.arange(count), "image": images}, **options)


def downloaded(server):
    total = sum(size for _, size in server.sent)
    server.sent.clear()
    return total

"""The app's latency and peak memory for 12-megapixel JPEGs: `python benchmarks/app.py [PHOTO_COUNT]`."""

import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import print_table, time_interleaved, write_photo

import reflect_jax

STROKE = {"mode": "keep", "diameter": 0.1, "points": [[0.2, 0.2], [0.8, 0.8]]}


class Client:
    """Sends the requests that the page sends."""

    def __init__(self, port: int, photo: Path) -> None:
        self._port, self._content = port, photo.read_bytes()

    def post(self, path: str, body: bytes | dict[str, Any]) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST", f"/api/{path}", body if isinstance(body, bytes) else json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"{path}: {response.read()!r}")
            return response.read()

    def add_photo(self, *, is_selected: bool) -> dict[str, str]:
        inputs = {"photo_id": json.loads(self.post("uploads?name=photo.jpg", self._content))["id"]}
        self.post("analysis", {"inputs": inputs, "is_selected": is_selected})
        return inputs

    def render_previews(self, inputs: dict[str, str], *strengths: float, region: list[int] | None = None) -> None:
        for strength in strengths:
            self.post("preview", {"edit": {"inputs": inputs, "strength": strength}, "region": region})

    def export_photo(self, inputs: dict[str, str], strokes: tuple[dict[str, Any], ...] = ()) -> str:
        body = {"edit": {"inputs": inputs, "strokes": strokes}, "suffix": ".jpg"}
        return json.loads(self.post("export", body))["id"]


@contextlib.contextmanager
def launch_app(photo: Path) -> Iterator[Client]:
    """Runs the command, and prints its peak RSS when it exits."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "reflect_jax", "app", "--no-browser", f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr or () if f":{port}" in line)
            yield Client(port, photo)
        finally:
            process.terminate()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    print(f"Peak memory of the server: {peak / 2 ** (30 if sys.platform == 'darwin' else 20):.2f} GiB")


def process_shoot(client: Client, photo_count: int) -> None:
    """Queues and exports the photos, while a second thread shows each finished one at 100%."""
    with ThreadPoolExecutor(1) as viewer:
        queue, previews = [], []
        for _ in range(photo_count):
            queue.append(client.add_photo(is_selected=False))
            previews.append(viewer.submit(client.render_previews, queue[-1], 0, 1, region=[0, 0, 2000, 1200]))
        client.post("archive", {"download_ids": [client.export_photo(inputs, (STROKE,)) for inputs in queue]})
        for preview in previews:
            preview.result()


def measure_latency(client: Client, photo: Path) -> None:
    selected, offsets = {}, itertools.count()

    def open_photo() -> None:
        selected.update(client.add_photo(is_selected=True))
        client.render_previews(selected, 0, 1)

    def render_region() -> None:
        left = next(offsets)
        client.render_previews(selected, 0, 1.5, region=[left, 0, left + 1200, 800])

    calls = {
        "API: remove(path)": lambda: reflect_jax.remove(photo),
        "App: from the upload to both previews": open_photo,
        "App: another strength": lambda: client.render_previews(selected, 1.5),
        "App: 1200x800 pixels at 100%, before and after": render_region,
        "App: the file to download": lambda: client.export_photo(selected),
    }
    seconds = time_interleaved(calls)
    api_seconds = next(iter(seconds.values()))
    print_table(
        ["", "Time", "Of the API's"],
        ([name, f"{duration:.3f} s", f"{duration / api_seconds:.2f}x"] for name, duration in seconds.items()),
    )


def main(directory: Path, photo_count: int = 50) -> None:
    photo = write_photo(directory / "photo.jpg", 12)
    with launch_app(photo) as client:
        process_shoot(client, photo_count)
        measure_latency(client, photo)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), *map(int, sys.argv[1:]))

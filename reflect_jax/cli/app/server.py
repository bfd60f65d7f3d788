"""Starts and stops the server, on the loopback interface only."""

import contextlib
import errno
import logging
import os
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uvicorn

import reflect_jax
from reflect_jax.cli.app.routes import create_application
from reflect_jax.cli.app.workspace import Workspace
from reflect_jax.cli.console import print_message

HOST = "127.0.0.1"
# The page has at most one analysis, one preview and one export in flight.
WORKER_COUNT = 3


def serve_app(directory: Path, port: int, *, browser: bool) -> None:
    """Blocks until SIGINT, SIGTERM or SIGHUP. All files are stored under `directory`."""
    with contextlib.suppress(KeyboardInterrupt), run_server(directory, port, warm_up=True) as url:
        print_message(f"Open {url} . Ctrl-C stops the app and deletes its copies of your photos.")
        if browser:  # `open` blocks for as long as some browsers run.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        while True:
            time.sleep(1)


@contextlib.contextmanager
def run_server(directory: Path, port: int, *, warm_up: bool = False) -> Iterator[str]:
    """Serves from a background thread, and yields the URL. After the block, no thread writes to `directory`.

    With `warm_up`, the default method compiles for the most common aspect ratio while the user chooses photos.
    """
    with _bind_socket(port) as listener, ThreadPoolExecutor(WORKER_COUNT) as executor:
        application = create_application(Workspace(directory), executor)
        config = uvicorn.Config(application, ws="none", lifespan="off", proxy_headers=False, log_level="error")
        config.load()  # Raises any import error in this thread.
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]])
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        thread.start()
        try:
            if warm_up:
                executor.submit(reflect_jax.remove, np.zeros((3, 4, 3), np.uint8))
            yield url
        finally:
            # Uvicorn would log a traceback for each request that the shutdown cancels.
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
            server.should_exit = server.force_exit = True
            thread.join()


def _bind_socket(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        advice = "; choose another with --port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else ""
        raise ValueError(f"cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}{advice}") from None

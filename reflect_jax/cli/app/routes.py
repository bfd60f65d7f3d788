"""The HTTP interface between the page in `static/` and a `Workspace`."""

import asyncio
import mimetypes
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from reflect_jax.cli.app.files import StoredFile
from reflect_jax.cli.app.isolation import SameOriginMiddleware
from reflect_jax.cli.app.messages import rewrite_for_page
from reflect_jax.cli.app.schemas import AnalysisRequest, ArchiveRequest, ExportRequest, PairingRequest, PreviewRequest
from reflect_jax.cli.app.workspace import Workspace
from reflect_jax.errors import FileError
from reflect_jax.media.formats import is_video

MAX_UPLOAD_SIZE = 2 * 10**9
ARCHIVE_NAME = "reflect-jax.zip"


def create_application(workspace: Workspace, executor: Executor) -> Starlette:
    """The ASGI application. All image processing runs on `executor`, whose size bounds the peak memory."""
    uploads, downloads = workspace.uploads, workspace.downloads

    async def create_upload(request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_UPLOAD_SIZE + 1)) > MAX_UPLOAD_SIZE:
            raise ValueError(f"the file is above the app's limit of {MAX_UPLOAD_SIZE / 10**9:g} GB")
        upload = uploads.create_entry(request.query_params.get("name", ""))
        try:
            with upload.path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
        except BaseException:
            uploads.delete(upload.id)
            raise
        return _describe_upload(upload)

    async def get_upload(request: Request) -> Response:
        return _describe_upload(uploads.get(request.path_params["id"]))

    async def delete_upload(request: Request) -> Response:
        workspace.delete_upload(request.path_params["id"])
        return Response(status_code=204)

    async def send_download(request: Request) -> Response:
        download = downloads.get(request.path_params["id"])
        cleanup = BackgroundTask(downloads.delete, download.id)
        return FileResponse(download.path, filename=download.name, background=cleanup)

    def check_pairing(body: PairingRequest) -> Response:
        return JSONResponse(workspace.is_live_photo(body))

    def analyze_photo(body: AnalysisRequest) -> Response:
        return JSONResponse(workspace.analyze(body))

    def render_preview(body: PreviewRequest) -> Response:
        content, media_type = workspace.render_preview(body)
        return Response(content, media_type=media_type)

    def export_photo(body: ExportRequest) -> Response:
        download, note = workspace.export(body)
        return JSONResponse({"id": download.id, "note": note and rewrite_for_page(note)})

    def create_archive(body: ArchiveRequest) -> Response:
        return JSONResponse({"id": downloads.move_to_archive(body.download_ids, ARCHIVE_NAME).id})

    def create_worker_route[T: BaseModel](path: str, schema: type[T], handler: Callable[[T], Response]) -> Route:
        async def run_handler(request: Request) -> Response:
            body = schema.model_validate_json(await request.body())
            return await asyncio.wrap_future(executor.submit(handler, body))

        return Route(path, run_handler, methods=["POST"])

    async def report_error(_request: Request, error: Exception) -> Response:
        """Names the file at fault by its upload's ID, and never by its temporary path."""
        reason, upload_id = getattr(error, "strerror", None) or str(error) or "out of memory", None
        if isinstance(error, FileError):
            reason, upload_id = error.reason, uploads.get_id(error.path)
        return JSONResponse({"error": rewrite_for_page(reason), "upload_id": upload_id}, 400)

    # Browsers reject a module with any other type, which the Windows registry may supply.
    mimetypes.add_type("text/javascript", ".js")
    return Starlette(
        routes=[
            Route("/api/uploads", create_upload, methods=["POST"]),
            Route("/api/uploads/{id}", get_upload),
            Route("/api/uploads/{id}", delete_upload, methods=["DELETE"]),
            Route("/api/downloads/{id}", send_download),
            create_worker_route("/api/pairing", PairingRequest, check_pairing),
            create_worker_route("/api/analysis", AnalysisRequest, analyze_photo),
            create_worker_route("/api/preview", PreviewRequest, render_preview),
            create_worker_route("/api/export", ExportRequest, export_photo),
            create_worker_route("/api/archive", ArchiveRequest, create_archive),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ],
        middleware=[Middleware(SameOriginMiddleware)],
        exception_handlers=dict.fromkeys((ValueError, OSError, MemoryError, ClientDisconnect), report_error),
    )


def _describe_upload(upload: StoredFile) -> Response:
    return JSONResponse({"id": upload.id, "name": upload.name, "is_clip": is_video(upload.path)})

"""Runs inference on uploads, and renders previews and downloads from it, in constant memory."""

import base64
import functools
import hashlib
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reflect_jax.cli.app.files import FileStore, StoredFile
from reflect_jax.cli.app.messages import rewrite_for_page
from reflect_jax.cli.app.rendering import apply_edit, crop_photo, encode_for_screen
from reflect_jax.cli.app.schemas import AnalysisRequest, Edit, ExportRequest, Inputs, PairingRequest, PreviewRequest
from reflect_jax.imaging.resizing import limit_size
from reflect_jax.media.formats import get_result_name, list_output_suffixes
from reflect_jax.media.live_photos import find_paired_clip
from reflect_jax.media.photo import Photo
from reflect_jax.methods.registry import load_method
from reflect_jax.removal import remove_reflections
from reflect_jax.result import Result, write_layer
from reflect_jax.storage.atomic import atomic_write
from reflect_jax.views import read_views

PREVIEW_SHORTER_EDGE = 1200
THUMBNAIL_SHORTER_EDGE = 128


class Workspace:
    """Only the selected photo stays in memory. Predictions are cached on disk, so inference runs once per `Inputs`."""

    def __init__(self, directory: Path) -> None:
        self.uploads = FileStore(directory / "uploads")
        self.downloads = FileStore(directory / "downloads")
        self._get_selected = functools.lru_cache(maxsize=1)(self._load_with_preview)
        # Panning the 100% view requests many regions of one edit.
        self._get_edited = functools.lru_cache(maxsize=1)(self._load_edited)

    def is_live_photo(self, request: PairingRequest) -> bool:
        """Whether the command would pair the two files, if they were in one directory under their own names."""
        photo, clip = self.uploads.get(request.photo_id), self.uploads.get(request.clip_id)
        with tempfile.TemporaryDirectory(dir=photo.path.parent) as directory:
            for upload in (photo, clip):
                Path(directory, upload.name).hardlink_to(upload.path)
            return find_paired_clip(Path(directory, photo.name)) is not None

    def analyze(self, request: AnalysisRequest) -> dict[str, Any]:
        """Runs inference, and returns what the queue shows about the result."""
        inputs = request.inputs
        result = self._get_selected(inputs)[0] if request.is_selected else self._load_result(inputs)
        photo = result.photo
        thumbnail = Photo(limit_size(photo.pixels, THUMBNAIL_SHORTER_EDGE), photo.metadata)
        content, media_type = encode_for_screen(thumbnail, lossless=False)
        suffixes = list_output_suffixes(self.uploads.get(inputs.photo_id).path)
        return {
            "height": photo.pixels.shape[0],
            "width": photo.pixels.shape[1],
            "view_count": result.views,
            "has_reflection": result.has_reflection,
            "notes": [rewrite_for_page(result.note)] if result.note else [],
            "suffixes": {"transmission": suffixes, "reflection": [suffix for suffix in suffixes if suffix != ".dng"]},
            "thumbnail": f"data:{media_type};base64,{base64.b64encode(content).decode()}",
        }

    def render_preview(self, request: PreviewRequest) -> tuple[bytes, str]:
        """Returns the encoded image and its media type. Pixels that are not downsampled are encoded losslessly."""
        edit = request.edit
        result, preview = self._get_selected(edit.inputs)
        if request.region is None:
            is_full_size = preview.photo.pixels.shape[:2] == result.photo.pixels.shape[:2]
            return encode_for_screen(apply_edit(preview, edit).get_layer(edit.layer), lossless=is_full_size)
        edited = self._get_edited(edit) if edit.strength else result
        return encode_for_screen(crop_photo(edited.get_layer(edit.layer), request.region), lossless=True)

    def export(self, request: ExportRequest) -> tuple[StoredFile, str | None]:
        """Writes the edit at full resolution. Returns the download, and the line on what it lacks."""
        edit = request.edit
        upload = self.uploads.get(edit.inputs.photo_id)
        source = Path(upload.name)
        stem = Path(get_result_name(source)).stem if edit.layer == "transmission" else f"{source.stem}_{edit.layer}"
        result = apply_edit(self._load_result(edit.inputs), edit)
        download = self.downloads.create_entry(stem + request.suffix)
        return download, write_layer(result, edit.layer, download.path, strip_metadata=request.strip_metadata)

    def delete_upload(self, upload_id: str) -> None:
        """Deletes the file and its cached predictions."""
        self.uploads.delete(upload_id)
        self._get_selected.cache_clear()
        self._get_edited.cache_clear()

    def _load_with_preview(self, inputs: Inputs) -> tuple[Result, Result]:
        self._get_edited.cache_clear()
        result = self._load_result(inputs)
        return result, result.preview(PREVIEW_SHORTER_EDGE)

    def _load_edited(self, edit: Edit) -> Result:
        return apply_edit(self._get_selected(edit.inputs)[0], edit)

    def _load_result(self, inputs: Inputs) -> Result:
        """The full-resolution result at strength 0."""
        path, *view_paths = (self.uploads.get(file_id).path for file_id in (inputs.photo_id, *inputs.view_ids))
        photo, views = read_views(path, view_paths, side_by_side=inputs.side_by_side, time=inputs.time)
        # No upload can have this path, so only this process's own pickles are loaded.
        cache_path = path.with_name(hashlib.sha256(inputs.model_dump_json().encode()).hexdigest())
        if cache_path.exists():
            return replace(pickle.loads(cache_path.read_bytes()), photo=photo)
        method = load_method(inputs.method)
        result = remove_reflections(method, photo, views, strength=0, swap_layers=inputs.swap_layers)
        result = replace(result, photo=Photo(np.zeros((1, 1), np.uint8)), _compute_stages=dict)  # Frees the views.
        self.uploads.get(inputs.photo_id)  # Raises if the upload was deleted during inference.
        with atomic_write(cache_path, overwrite=True) as file:
            pickle.dump(result, file)
        return replace(result, photo=photo)

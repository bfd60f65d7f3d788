"""The app's HTTP interface, without a browser."""

import http.client
import io
import json
import socket
import zipfile
from urllib.parse import urlencode

import numpy as np
import pytest
from app_mocks import run_fake_app
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from reflect_jax import samples
from reflect_jax.cli.app import routes
from reflect_jax.cli.app.rendering import rasterize_strokes
from reflect_jax.cli.app.schemas import Stroke


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with run_fake_app(tmp_path_factory.mktemp("app")) as state:
        yield state


def send_request(app, method, path, body=None, headers=None):
    """Returns the response, with its body in `content`."""
    connection = http.client.HTTPConnection(app.url.removeprefix("http://"))
    connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
    response = connection.getresponse()
    response.content = response.read()
    connection.close()
    return response


def post_json(app, path, body):
    return json.loads(send_request(app, "POST", f"/api/{path}", body).content)


def upload_file(app, name, content):
    """Returns the inputs for the file."""
    return {"photo_id": post_json(app, f"uploads?{urlencode({'name': name})}", content)["id"]}


def encode_image(image, format_name, **options):
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def render_preview(app, inputs, **options):
    response = send_request(app, "POST", "/api/preview", {"edit": {"inputs": inputs}, **options})
    return Image.open(io.BytesIO(response.content))


def export_photo(app, inputs, suffix):
    return post_json(app, "export", {"edit": {"inputs": inputs}, "suffix": suffix})


def read_download(app, download):
    return send_request(app, "GET", f"/api/downloads/{download['id']}").content


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.invalid"},
        {"Host": "127.0.0.1.other.invalid", "Origin": "http://127.0.0.1.other.invalid"},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_request_from_other_origin_is_rejected(app, headers):
    path = f"/api/uploads/{upload_file(app, 'a.jpg', b'a')['photo_id']}"
    for method, target in (("GET", path), ("DELETE", path), ("POST", "/api/uploads?name=a.jpg")):
        assert send_request(app, method, target, headers=headers).status == 403
    assert send_request(app, "GET", path, headers={"Origin": app.url}).status == 200


def test_page_opens_from_link_but_cannot_be_embedded(app):
    response = send_request(app, "GET", "/", headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status == 200 and "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert response.headers["Cache-Control"] == "no-store"


def test_archive_names_have_no_directories_and_do_not_collide(app, scene):
    content = encode_image(Image.fromarray(scene), "PNG")
    names = ["../a.png", "..\\A.png", "C:b.png", "é" * 125 + ".png"]
    ids = [export_photo(app, upload_file(app, name, content), ".png")["id"] for name in names]
    archive = zipfile.ZipFile(io.BytesIO(read_download(app, post_json(app, "archive", {"download_ids": ids}))))
    assert archive.namelist() == [".._a_clean.png", ".._A_clean (2).png", "C_b_clean.png", "é" * 125 + "_clean.png"]


def test_deleting_upload_deletes_its_files(app):
    inputs = upload_file(app, "a.jpg", samples.SAMPLE.read_bytes())
    assert post_json(app, "analysis", {"inputs": inputs, "is_selected": True})["view_count"] == 1
    assert list(app.directory.rglob(inputs["photo_id"]))
    send_request(app, "DELETE", f"/api/uploads/{inputs['photo_id']}")
    assert not list(app.directory.rglob(inputs["photo_id"]))
    assert "add it again" in post_json(app, "preview", {"edit": {"inputs": inputs}})["error"]


def test_upload_above_limit_is_rejected(app, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD_SIZE", 10)
    assert "limit" in post_json(app, "uploads?name=a.jpg", bytes(11))["error"]


def test_error_identifies_unreadable_view_without_temporary_path(app):
    view_id = upload_file(app, "b.jpg", b"text")["photo_id"]
    inputs = upload_file(app, "a.jpg", samples.SAMPLE.read_bytes()) | {"view_ids": [view_id]}
    response = post_json(app, "analysis", {"inputs": inputs})
    assert response["upload_id"] == view_id and view_id not in response["error"]


def test_photo_with_large_metadata_keeps_its_profile(app, scene):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(100_000)
    exif = Image.Exif()
    exif[270] = "x" * 100_000
    inputs = upload_file(app, "a.png", encode_image(Image.fromarray(scene), "PNG", icc_profile=profile, exif=exif))
    assert post_json(app, "analysis", {"inputs": inputs})["thumbnail"].startswith("data:image/jpeg")
    assert render_preview(app, inputs).info["icc_profile"] == profile
    saved = Image.open(io.BytesIO(read_download(app, export_photo(app, inputs, ".png"))))
    assert saved.info["icc_profile"] == profile and saved.getexif()[270] == exif[270]


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16"])
def test_region_has_channels_of_photo(app, scene, mode):
    image = Image.fromarray(scene[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(scene).convert(mode)
    inputs = upload_file(app, "a.png", encode_image(image, "PNG"))
    preview = render_preview(app, inputs, region=[1, 2, 11, 7])
    assert (preview.size, preview.mode) == ((10, 5), "L" if mode == "I;16" else mode)
    assert "outside" in post_json(app, "preview", {"edit": {"inputs": inputs}, "region": [0, 0, 9999, 1]})["error"]


@given(st.integers(1, 1500), st.integers(1, 1500), st.floats(0, 0.99), st.floats(0, 0.99))
def test_keep_stroke_gives_complement_of_remove_stroke(height, width, x, y):
    remove, keep = (
        rasterize_strokes([Stroke(mode=mode, diameter=0.2, points=[(x, y)])], height, width)
        for mode in ("remove", "keep")
    )
    assert remove[int(y * remove.shape[0]), int(x * remove.shape[1])] == 255
    np.testing.assert_allclose(remove, 255 - keep.astype(int), atol=1)


def test_launch_failure_names_its_cause(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = cli("app", "--no-browser", "--port", listener.getsockname()[1])
    assert result.exit_code == 1 and "Address already in use; choose another with --port" in result.output

    def raise_error(_address):
        raise OSError(24, "")

    monkeypatch.setattr(socket, "create_server", raise_error)
    output = cli("app", "--no-browser").output
    assert "Too many open files" in output and "--port" not in output

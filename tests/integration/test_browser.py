"""The app and the report, in Chromium."""

import base64
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from app_mocks import create_fake_method, run_fake_app
from PIL import ExifTags, Image

from reflect_jax import samples
from reflect_jax.removal import remove_reflections
from reflect_jax.views import read_views

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DROP_SCRIPT = """(target, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.fromBase64(bytes)], name));
    return ["dragover", "drop"].every(
        type => !target.dispatchEvent(new DragEvent(type, {dataTransfer, bubbles: true, cancelable: true})));
}"""
READ_IMAGE_SCRIPT = """image => {
    const canvas = Object.assign(document.createElement("canvas"), {
        width: image.naturalWidth, height: image.naturalHeight});
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL().split(",")[1];
}"""
# The text, color and background color of each visible element that has text and is not disabled.
LIST_COLORS_SCRIPT = """() => [...document.querySelectorAll("body :not(:disabled, option)")]
    .filter(element => element.checkVisibility() && [...element.childNodes].some(node => node.data?.trim()))
    .map(element => {
        let parent = element;
        while (getComputedStyle(parent).backgroundColor === "rgba(0, 0, 0, 0)") parent = parent.parentElement;
        return [element.textContent, getComputedStyle(element).color, getComputedStyle(parent).backgroundColor];
    })"""
LIST_TARGETS_SCRIPT = """() => [...document.querySelectorAll("button, input, select, summary")]
    .filter(element => element.checkVisibility())
    .map(element => [element.outerHTML, (element.closest("label") ?? element).getBoundingClientRect().toJSON()])"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS, chromium_sandbox=not is_root)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with run_fake_app(tmp_path_factory.mktemp("app")) as state:
        yield state


@pytest.fixture(scope="module")
def shared_page(browser):
    """One tab for all tests, because a new renderer process costs more than most tests."""
    page = browser.new_page()
    page.add_init_script("if (location.search) sessionStorage.clear()")
    return page


@pytest.fixture
def page(shared_page, app):
    """The app with an empty queue. The test fails on a script error, or on a request to another origin."""
    errors, urls = [], []
    listeners = {"pageerror": lambda error: errors.append(error), "request": lambda request: urls.append(request.url)}
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1000, "height": 700})
    shared_page.goto(f"{app.url}/?reset")
    yield shared_page
    app.gate.set()
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    assert not errors
    assert all(url.startswith((app.url, "blob:", "data:")) for url in urls)


@pytest.fixture
def photo(tmp_path):
    """A PNG that is small enough for its preview to be its full-resolution result."""
    return write_photo(tmp_path / "shop.png")


def write_photo(path, source=samples.SAMPLE, size=(300, 200)):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Pinhole"
    path.parent.mkdir(exist_ok=True)
    Image.open(source).resize(size).save(path, exif=exif)
    return path


def write_clip(path):
    """A one-second clip that cuts from the sample to its second view."""
    av = pytest.importorskip("av")
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate=4, width=600, height=400, bit_rate=10**7)
        for source in (samples.SAMPLE, samples.SAMPLE, samples.SAMPLE_SECOND, samples.SAMPLE_SECOND):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(source))))
        container.mux(stream.encode())
    return path


def write_truncated_photo(path):
    path.write_bytes(samples.SAMPLE.read_bytes()[:5000])
    return path


def compute_result(path, view_paths=(), method="clearnet", time=None, **options):
    return remove_reflections(create_fake_method(method), *read_views(path, view_paths, time=time), **options)


def add_files(page, *paths):
    page.locator("#file-input").set_input_files(paths)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def select_photo(page, index):
    page.locator("#queue button").nth(index).click()


def wait_for_preview(page):
    expect(page.locator("#frame")).to_have_attribute("aria-busy", "false")


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def read_preview(page):
    wait_for_preview(page)
    return decode_image(base64.b64decode(page.get_by_alt_text("After").evaluate(READ_IMAGE_SCRIPT)))


def download_file(page, button_name="Download"):
    with page.expect_download() as download:
        click_button(page, button_name)
    return download.value.suggested_filename, download.value.path().read_bytes()


def download_previewed_pixels(page, button_name="Download"):
    """Returns the downloaded pixels, after asserting that they equal the preview's."""
    pixels = decode_image(download_file(page, button_name)[1])
    np.testing.assert_array_equal(pixels, read_preview(page))
    return pixels


def drag_mouse(page, element, start, end, *, release=True):
    """`start` and `end` are fractions of the element's bounding box."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    start, end = ((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end))
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    if release:
        page.mouse.up()


def draw_stroke(page, mode, y, **options):
    page.get_by_role("radio", name=mode, exact=True).check()
    wait_for_preview(page)
    drag_mouse(page, page.locator("#frame"), (0.3, y), (0.7, y), **options)


def test_queue_continues_past_bad_file_and_downloads_one_archive(page, app, tmp_path):
    paths = [write_photo(tmp_path / f"{index}.png", size=(60 + index, 40)) for index in range(10)]
    app.gate.clear()
    add_files(page, *paths[:2], write_truncated_photo(tmp_path / "bad.jpg"), *paths[2:])
    expect(page.locator("#queue-status")).to_have_text("Processed 0 of 11")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_role("button", name="Download all")).to_be_disabled()
    app.gate.set()
    expect(page.locator("#queue-status")).to_have_text("10 done, 1 failed")
    expect(page.locator("#queue .failed .name")).to_have_text(["bad.jpg"])
    expect(page.locator("#queue img[src]")).to_have_count(10)

    inference_count = app.inference_count
    page.get_by_label("Strength").fill("1.5")
    click_button(page, "Apply to all")
    select_photo(page, 1)
    page.get_by_label("Strength").fill("0.5")
    with zipfile.ZipFile(io.BytesIO(download_file(page, "Download all")[1])) as archive:
        assert archive.namelist() == [f"{index}_clean.png" for index in range(10)]
        for index, path in enumerate(paths):
            expected = compute_result(path, strength=0.5 if index == 1 else 1.5).transmission
            np.testing.assert_array_equal(decode_image(archive.read(f"{index}_clean.png")), expected)
    assert app.inference_count == inference_count


def test_views_are_combined_only_on_request(page, tmp_path):
    left, right = (
        shutil.copy(source, tmp_path / name)
        for source, name in ((samples.SAMPLE, "left.jpg"), (samples.SAMPLE_SECOND, "right.jpg"))
    )
    add_files(page, left, right)
    expect(page.locator("#queue .state")).to_have_text(["Done", "Done"])
    expect(page.locator("#photo-status")).to_contain_text("from 1 view")
    expect(page.get_by_label("Keep the other layer")).to_be_hidden()
    page.get_by_label("Format", exact=True).select_option(".png")
    page.get_by_text("Combine views").click()
    page.get_by_role("checkbox", name="right.jpg").check()
    expect(page.locator("#queue .state")).to_have_text(["Done", "View of left.jpg"])
    np.testing.assert_array_equal(download_previewed_pixels(page), compute_result(left, [right]).transmission)
    page.get_by_label("Keep the other layer").check()
    expected = compute_result(left, [right], swap_layers=True).transmission
    np.testing.assert_array_equal(download_previewed_pixels(page), expected)
    assert zipfile.ZipFile(io.BytesIO(download_file(page, "Download all")[1])).namelist() == ["left_clean.png"]
    select_photo(page, 1)
    click_button(page, "Remove photo")
    np.testing.assert_array_equal(download_previewed_pixels(page), compute_result(left).transmission)


def test_actual_size_view_shows_real_pixels_of_chosen_region(page, tmp_path):
    pixels, path = np.random.default_rng(0).integers(0, 256, (1400, 1800, 3), np.uint8), tmp_path / "noise.tif"
    Image.fromarray(pixels).save(path)
    expected = compute_result(path).transmission
    add_files(page, path)
    wait_for_preview(page)

    def locate_view():
        """Asserts that the screen shows both images unscaled, and returns the region's center in the photo."""
        wait_for_preview(page)
        screen = decode_image(page.locator("#frame").screenshot())
        left, top = page.locator("#viewport").evaluate("e => [Math.round(e.scrollLeft), Math.round(e.scrollTop)]")
        for image, columns in ((pixels, slice(10, 250)), (expected, slice(400, 640))):
            np.testing.assert_array_equal(screen[50:400, columns], image[top:, left:][50:400, columns])
        return np.array([left + screen.shape[1] / 2, top + screen.shape[0] / 2])

    drag_mouse(page, page.locator("#frame"), (0.7, 0.3), (0.7, 0.3))
    expect(page.get_by_role("radio", name="100%")).to_be_checked()
    center = locate_view()
    np.testing.assert_allclose(center, (0.7 * 1800, 0.3 * 1400), atol=5)
    drag_mouse(page, page.locator("#frame"), (0.1, 0.8), (0.4, 0.3))
    page.locator("#frame").screenshot()  # Scroll events fire with the next frame.
    assert (np.sign(locate_view() - center) == (-1, 1)).all()


def test_download_has_chosen_format_layer_and_metadata(page, photo):
    add_files(page, photo)
    name, content = download_file(page)
    assert (name, Image.open(io.BytesIO(content)).getexif()[ExifTags.Base.Make]) == ("shop_clean.png", "Pinhole")
    page.get_by_role("radio", name="Reflection").check()
    actual = download_previewed_pixels(page, "Download reflection")
    np.testing.assert_array_equal(actual, compute_result(photo).reflection)
    page.get_by_label("Format", exact=True).select_option(label="JPEG")
    page.get_by_text("Advanced").click()
    page.get_by_label("Strip metadata").check()
    name, content = download_file(page, "Download reflection")
    assert name == "shop_reflection.jpg" and content.startswith(b"\xff\xd8") and b"Pinhole" not in content


def test_raw_file_downloads_as_dng_and_its_reflection_as_jpeg(page, data, tmp_path):
    pytest.importorskip("rawpy")
    path = data / "camera" / "sample_1mp_rotated.dng"
    add_files(page, path)
    name, content = download_file(page)
    compute_result(path).save(tmp_path / "expected.dng")
    assert (name, content) == (f"{path.stem}_clean.dng", (tmp_path / "expected.dng").read_bytes())
    page.get_by_role("radio", name="Reflection").check()
    assert download_file(page, "Download reflection")[0] == f"{path.stem}_reflection.jpg"


def test_clip_gives_photo_at_chosen_time(page, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4")
    add_files(page, clip)
    page.get_by_label("Format", exact=True).select_option(".png")
    time = page.get_by_label("Time in seconds")
    time.fill("9")
    time.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Time must be between 0 and 1")
    time.fill("0.8")
    time.press("Enter")
    np.testing.assert_array_equal(download_previewed_pixels(page), compute_result(clip, time=0.8).transmission)


@pytest.mark.parametrize("order", [1, -1])
def test_live_photo_is_one_result(page, app, tmp_path, order):
    photo, clip = shutil.copy(samples.SAMPLE, tmp_path / "IMG_1.JPG"), write_clip(tmp_path / "IMG_1.MOV")
    inference_count = app.inference_count
    add_files(page, *[photo, clip][::order], write_photo(tmp_path / "IMG_10.JPG"))
    expect(page.locator("#queue .state")).to_have_text([*["Done", "View of IMG_1.JPG"][::order], "Done"])
    assert app.inference_count == inference_count + 2
    expected = compute_result(photo)
    assert expected.views > 1
    np.testing.assert_array_equal(read_preview(page), expected.transmission)
    names = zipfile.ZipFile(io.BytesIO(download_file(page, "Download all")[1])).namelist()
    assert names == ["IMG_1_clean.JPG", "IMG_10_clean.JPG"]


def test_download_equals_preview_after_changes_during_processing(page, app, photo):
    app.gate.clear()
    add_files(page, photo)
    expect(page.locator("#queue .state")).to_have_text("Processing…")
    page.get_by_label("Strength").fill("1.5")
    page.get_by_text("Advanced").click()
    page.get_by_label("RmNet").check()
    expect(page.get_by_role("button", name="Download", exact=True)).to_be_disabled()
    app.gate.set()
    expected = compute_result(photo, method="rmnet", strength=1.5).transmission
    np.testing.assert_array_equal(download_previewed_pixels(page), expected)


def test_strokes_apply_while_drawn_and_can_be_undone_or_cleared(page, photo):
    original, full = np.asarray(Image.open(photo)), compute_result(photo).transmission
    add_files(page, photo)
    draw_stroke(page, "Remove", 0.25, release=False)
    first = read_preview(page)
    page.mouse.up()
    assert (first[50, 100:200] == full[50, 100:200]).all() and (first[100:] == original[100:]).all()
    draw_stroke(page, "Remove", 0.75)
    assert (download_previewed_pixels(page)[[50, 150], 100:200] == full[[50, 150], 100:200]).all()
    click_button(page, "Undo stroke")
    np.testing.assert_array_equal(read_preview(page), first)
    click_button(page, "Clear strokes")
    np.testing.assert_array_equal(read_preview(page), full)
    draw_stroke(page, "Keep", 0.25)
    kept = download_previewed_pixels(page)
    assert (kept[50, 100:200] == original[50, 100:200]).all() and (kept[100:] == full[100:]).all()


def test_strokes_survive_error_added_view_and_reload(page, photo, tmp_path):
    add_files(page, photo, write_photo(tmp_path / "right.png", samples.SAMPLE_SECOND))
    draw_stroke(page, "Remove", 0.25)
    brushed = read_preview(page)
    page.get_by_text("Advanced").click()
    page.get_by_label("Stereo WGAN").check()
    expect(page.get_by_role("alert")).to_contain_text("needs two views")
    expect(page.get_by_role("alert")).not_to_contain_text("--")
    expect(page.get_by_role("button", name="Download", exact=True)).to_be_disabled()
    page.get_by_label("ClearNet").check()
    np.testing.assert_array_equal(read_preview(page), brushed)
    page.get_by_text("Combine views").click()
    page.get_by_role("checkbox", name="right.png").check()
    combined = read_preview(page)
    assert (combined[100:] == brushed[100:]).all() and combined[50].sum() < brushed[50].sum()
    page.goto(page.url.removesuffix("?reset"))
    np.testing.assert_array_equal(download_previewed_pixels(page), combined)
    stored = page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
    assert "strength" in stored and "shop" not in stored


def test_drop_anywhere_adds_photo_and_keeps_its_name_as_text(page, photo, tmp_path):
    add_files(page, write_truncated_photo(tmp_path / "bad.jpg"))
    expect(page.get_by_role("alert")).to_contain_text("Error in bad.jpg: ")
    name, content = "<img src=x onerror=document.title=1> é.png", base64.b64encode(photo.read_bytes()).decode()
    for count, selector in enumerate(("#error", "#after", "#queue"), 1):
        assert page.locator(selector).evaluate(DROP_SCRIPT, [name, content]), "the default action was not prevented"
        expect(page.locator("#queue-status")).to_have_text(f"{count} done, 1 failed")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#photo-name")).to_have_text(name)
    expect(page.locator("img[src=x]")).to_have_count(0)
    names = zipfile.ZipFile(io.BytesIO(download_file(page, "Download all")[1])).namelist()
    assert names == [name.replace(".png", f"_clean{number}.png") for number in ("", " (2)", " (3)")]


def test_dropped_directory_is_queued_in_order_without_sidecar_files(page, tmp_path):
    for name in ("10.png", "2.png", "nested/1.png"):
        write_photo(tmp_path / name)
    for name in ("2.xmp", ".DS_Store"):
        (tmp_path / name).write_text("text")
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": data})
    expect(page.locator("#queue-status")).to_have_text("3 done")
    expect(page.locator("#queue .name")).to_have_text(["2.png", "10.png", "1.png"])


def compute_luminance(css_color):
    values = np.array(re.findall(r"\d+", css_color)[:3], float) / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4) @ (0.2126, 0.7152, 0.0722)


def test_page_is_accessible_on_phone(page, photo, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    colors = page.evaluate(LIST_COLORS_SCRIPT)
    add_files(page, photo, write_truncated_photo(tmp_path / "bad.jpg"), write_photo(tmp_path / "right.png"))
    wait_for_preview(page)
    divider, line = page.get_by_role("slider", name="Divider"), page.locator("#divider-line")
    positions = [line.bounding_box()["x"]]
    divider.press("ArrowRight")
    positions.append(line.bounding_box()["x"])
    drag_mouse(page, page.locator("#frame"), (0.5, 0.5), (0.8, 0.5))
    assert positions[0] < positions[1] < line.bounding_box()["x"]
    for name in ("Combine views", "Advanced"):
        page.get_by_text(name).click()
    targets = page.evaluate(LIST_TARGETS_SCRIPT)
    colors += page.evaluate(LIST_COLORS_SCRIPT)
    page.get_by_role("radio", name="Keep", exact=True).check()
    targets += page.evaluate(LIST_TARGETS_SCRIPT)
    assert len(targets) > 40 and not [html for html, box in targets if min(box["width"], box["height"]) < 44]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    controls = re.findall(r"- '?(?:button|slider|radio|checkbox|combobox)\b.*", page.locator("body").aria_snapshot())
    assert len(controls) > 20 and all('"' in control for control in controls)
    select_photo(page, 1)
    expect(page.get_by_role("alert")).to_be_visible()
    for text, *pair in colors + page.evaluate(LIST_COLORS_SCRIPT):
        darker, lighter = sorted(map(compute_luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, text


def test_command_runs_clearnet_with_proxy_set_and_deletes_files(shared_page, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    photo, temporary_directory = write_photo(tmp_path / "shop.png", size=(400, 300)), tmp_path / "temporary"
    temporary_directory.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), proxy_url)
        variables |= {"NO_PROXY": "", "no_proxy": "", "TMPDIR": str(temporary_directory)}
        command = [sys.executable, "-m", "reflect_jax", "app", "--no-browser", f"--port={port}"]
        with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any(f"http://127.0.0.1:{port}" in line for line in process.stderr)
                shared_page.goto(f"http://127.0.0.1:{port}")
                add_files(shared_page, photo)
                expect(shared_page.locator("#queue-status")).to_have_text("1 done", timeout=180_000)
                actual = download_previewed_pixels(shared_page)
                assert list(temporary_directory.rglob("*.png"))
                process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 0
            finally:
                process.kill()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert not list(temporary_directory.glob("reflect-jax*"))
    target = Image.open(samples.PAIRS / "transmission" / samples.SAMPLE.name).resize((400, 300))
    input_error, output_error = (np.square(np.float32(image) - target).mean() for image in (Image.open(photo), actual))
    assert output_error < 0.8 * input_error
    shared_page.get_by_label("Strength").fill("0.5")
    expect(shared_page.get_by_role("alert")).to_contain_text("not responding")


def test_report_is_self_contained_and_escapes_names(shared_page, cli, tmp_path):
    name = "<img src=x onerror=document.title=1>"
    for layer in ("blended", "transmission"):
        shutil.copytree(samples.PAIRS / layer, tmp_path / "<b>set" / layer)
        (tmp_path / "<b>set" / layer / "coffee.jpg").rename(tmp_path / "<b>set" / layer / f"{name}.jpg")
    arguments = "evaluate", "<b>set", "--predictions", "<b>set/blended", "--report", "out.html"
    assert cli(*arguments).exit_code == 0
    assert "exists" in cli(*arguments).output
    page, urls = shared_page, []
    page.on("request", lambda request: urls.append(request.url))
    page.goto((tmp_path / "out.html").as_uri())
    expect(page.locator("h2")).to_have_text("<b>set")
    expect(page.locator("figcaption", has_text=name)).to_have_count(1)
    expect(page.locator("rect")).to_have_count(3)
    drag_mouse(page, page.locator(".slider").first, (0.5, 0.5), (0.9, 0.5))
    assert float(page.locator(".slider").first.evaluate("e => e.style.getPropertyValue('--at')")[:-1]) > 80
    assert page.title().endswith("scores") and all(url.startswith((page.url, "data:")) for url in urls)

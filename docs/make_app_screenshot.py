"""Generates docs/app.jpg from the bundled samples: `python docs/make_app_screenshot.py`. Needs Chromium."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from reflect_jax import samples
from reflect_jax.cli.app.server import run_server


def main(directory: Path) -> None:
    with run_server(directory, 0) as url, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 680})
        page.goto(url)
        page.locator("#file-input").set_input_files(sorted((samples.PAIRS / "blended").iterdir()))
        page.get_by_role("button", name=samples.SAMPLE.name).click()
        expect(page.locator("#queue-status")).to_have_text("3 done", timeout=300_000)
        expect(page.locator("#frame")).to_have_attribute("aria-busy", "false")
        page.screenshot(path=Path(__file__).with_name("app.jpg"), quality=75)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))

"""Playwright helpers that act on the page and read its state."""

import io
import re
import subprocess

import numpy as np
from PIL import Image
from playwright.sync_api import expect

MODEL = "pointnet-modelnet40"
LONG_RUNNING_ATTACK = {"name": "pgd", "steps": 100_000}


def find_button(page, name):
    return page.get_by_role("button", name=name)


def fill_fields(page, **fields):
    for label, value in fields.items():
        get_field(page, label.replace("_", " ")).fill(value)


def select_option(page, label, value):
    page.get_by_role("combobox", name=label, exact=True).select_option(value)


def get_current_job(page, service, kind):
    """Wait for navigation to a job's URL, and return that job."""
    expect(page).to_have_url(re.compile(rf"#/{kind}s/[0-9a-f-]{{36}}$"))
    return service.client.job(kind, page.url.rpartition("/")[2])


def copy_snippet(page, language):
    copy_button = find_button(page, f"Copy the {language}")
    copy_button.click()
    expect(copy_button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def run_curl_snippet(page, directory, **options):
    """Run the page's shell commands in `directory`, and return what they print."""
    return subprocess.check_output(["sh", "-c", copy_snippet(page, "curl")], cwd=directory, **options)


def get_newest_job(service, kind):
    return next(service.client.jobs(kind))


def get_field(page, label):
    return page.get_by_label(label, exact=True)


def download_file(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    assert download.value.suggested_filename == name
    return download.value.path().read_bytes()


def capture_views(page):
    """The clean and the adversarial view as (H, W, 3) pixels, without the border where focus shows."""
    expect(page.locator("canvas[data-engine]")).to_have_count(2)
    screenshots = [Image.open(io.BytesIO(canvas.screenshot())) for canvas in page.locator("canvas").all()]
    return [np.asarray(shot.convert("RGB"), int)[8:-8, 8:-8] for shot in screenshots]


def count_warm_pixels(view):
    """Count the pixels in the colors of large displacements."""
    return (view[..., 0] > view[..., 2] + 60).sum()


def measure_overflow(page):
    """Return the page's horizontal overflow, in pixels, on a small phone."""
    original_size = page.viewport_size
    page.set_viewport_size({"width": 340, "height": 700})
    overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
    page.set_viewport_size(original_size)
    return overflow

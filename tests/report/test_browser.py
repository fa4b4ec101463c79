import shutil

import pytest

from pointproof.report.examples import select_examples
from pointproof.report.page import render_report
from pointproof.specs.attacks.gradient import PGD
from tests.analysis.factories import attach_clouds, make_large_result, make_plan, make_samples

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
A4_TEXT_WIDTH = 688


@pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
def test_large_report_makes_no_requests_and_fits_every_width(tmp_path):
    examples = [*map(attach_clouds, select_examples(make_samples(make_plan([PGD()]), lambda *cell: 1)))]
    path = tmp_path / "report.html"
    path.write_text(render_report(make_large_result(), examples), "utf-8")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
        assert page.evaluate("document.scripts.length") == 0
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        for media, width in ("screen", 1280), ("screen", 360), ("print", A4_TEXT_WIDTH):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, media
        browser.close()

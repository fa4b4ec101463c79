import shutil
from contextlib import closing

import pytest

from tests.service.deployment import Deployment

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
TIMEOUT_MS = 60_000


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with closing(Deployment(tmp_path_factory.mktemp("web"))) as deployment:
        yield deployment


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    playwright.expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=[*SOFTWARE_WEBGL, "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, service):
    """A fresh tab. Its test fails if a script throws, violates the CSP or requests another host."""
    context = browser.new_context(
        base_url=service.url,
        viewport={"width": 900, "height": 700},
        permissions=["clipboard-read", "clipboard-write"],
    )
    context.set_default_timeout(TIMEOUT_MS)
    page, errors = context.new_page(), []

    def check_message(message):
        # The browser also logs each failed request, and tests provoke those.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith(f"{service.url}/"):
            errors.append(request.url)

    page.on("pageerror", errors.append)
    page.on("console", check_message)
    page.on("request", check_request)
    yield page
    context.close()
    assert errors == []


@pytest.fixture(scope="package")
def attack(service, chair_file):
    """A finished attack on the chair."""
    method = {"name": "pgd", "epsilon": 0.1, "steps": 5}
    return service.client.attack(chair_file, model="pointnet-modelnet40", attack=method).wait()


@pytest.fixture(scope="package")
def furniture_zip(furniture, tmp_path_factory):
    return shutil.make_archive(tmp_path_factory.mktemp("archives") / "furniture", "zip", furniture)

"""Heat maps, the shapes behind their cells, and comparisons of audits."""

import re

import pytest
from playwright.sync_api import expect

from pointproof.specs.audits import Baseline

from .page_actions import (
    MODEL,
    capture_views,
    count_warm_pixels,
    download_file,
    fill_fields,
    find_button,
    get_current_job,
    get_field,
    measure_overflow,
    select_option,
)


@pytest.fixture(scope="module")
def targeted_audit(service, furniture_zip):
    """Its attack fools more shapes than reach the target, and its defense has errors of its own."""
    return service.client.audit(
        furniture_zip,
        MODEL,
        attacks=["pgd:epsilon=0.1,steps=2"],
        defenses=["srs:share=0.98"],
        target="guitar",
        limit=4,
        low_frequencies=[],
        check_accuracy=False,
    ).wait()


def test_every_cell_lists_the_shapes_that_it_counts(page, targeted_audit):
    cells = targeted_audit.result.cells
    assert any(cell.fooled > cell.targeted.count for cell in cells)
    assert any(cell.defended_asr and cell.defended_asr.of < cell.correct for cell in cells)
    page.goto(f"/#/audits/{targeted_audit.id}")
    counts_by_link = {}
    for section in targeted_audit.grids():
        page.get_by_role("button", name=section.title, exact=True).click()
        rates = [cell.rate for row in section.grids[0].cells for cell in row if cell and cell.rate.of]
        links = page.locator("#cells td a")
        expect(links).to_contain_text([f"{rate.count} of {rate.of}" for rate in rates])
        counts_by_link |= {links.nth(i).get_attribute("href"): rate.count for i, rate in enumerate(rates)}
    assert measure_overflow(page) == 0
    for link, shape_count in counts_by_link.items():
        page.goto("/#/nothing")
        expect(page.locator(".problem")).to_be_visible()
        page.goto(f"/{link}")
        expect(page.locator(".tabs [aria-current=true]")).to_contain_text(f"({shape_count})")
        expect(page.locator("tbody tr")).to_have_count(shape_count)


def test_next_and_previous_pass_the_end_of_a_page(page, service, targeted_audit):
    def list_shapes(route):
        cursor, limit = (
            int(re.search(rf"{name}=(\d+)", route.request.url)[1]) for name in ("cursor", "limit")
        )
        items = [shape | {"position": p, "name": f"shape {p}"} for p in positions if p >= cursor]
        route.fulfill(json={"items": items[:limit], "next": None})

    path = f"/audits/{targeted_audit.id}"
    query, positions = f"metric=clean_accuracy&model={MODEL}", [*range(52), 900]
    shape = service.http.get(f"{path}/cell-shapes?{query}").json()["items"][0]
    page.route("**/cell-shapes?*", list_shapes)
    page.goto(f"/#{path}/shapes/49?{query}")
    for link_name, position in ("Next", 50), ("Next", 51), ("Next", 900), ("Previous", 51):
        page.get_by_role("link", name=link_name).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"shape {position}")


def test_form_sends_the_chosen_baseline(page, targeted_audit):
    page.goto(f"/#/audits/new?model={MODEL}&dataset={targeted_audit.job.spec['dataset']}")
    select_option(page, "baseline", targeted_audit.id)
    fill_fields(page, limit="1")
    with page.expect_request("**/audits") as request_info:
        find_button(page, "Start the audit").click()
    baseline = Baseline.model_validate(request_info.value.post_data_json["baseline"])
    assert baseline == Baseline.model_validate(targeted_audit.result.model_dump())
    expect(page.locator("#baseline")).to_have_attribute("aria-invalid", "true")  # it has other shapes


def test_corruptions_are_audited_opened_in_3d_and_compared(page, service, targeted_audit):
    page.goto(f"/#/audits/new?model={MODEL}&dataset={targeted_audit.job.spec['dataset']}")
    select_option(page, "Suite", "-")
    find_button(page, "Start the audit").click()
    expect(page.locator("#suite")).to_have_attribute("aria-invalid", "true")
    page.get_by_text("Single kinds").click()
    for name in "add-global", "partition":
        get_field(page, name).check()
    page.get_by_text("Parameters of add-global").click()
    fill_fields(page, severity="1, 5", limit="2")
    page.get_by_text("Target, seed").click()
    fill_fields(page, low_frequencies="")
    assert measure_overflow(page) == 0
    find_button(page, "Start the audit").click()

    audit = get_current_job(page, service, "audit").wait()
    assert audit.result.cells == []
    for section in "#corruptions", "#bounds":
        expect(page.locator(f"{section} .chart").first).to_be_visible()
    assert download_file(page, "tables.tex") == audit.read("tables.tex")
    assert measure_overflow(page) == 0
    page.locator("#cells td a").first.click()
    page.get_by_role("link", name=re.compile(r"^\w+ \([12]\)$")).first.click()  # a tab that is not empty
    page.get_by_role("link", name=".ply").first.click()
    page.get_by_role("link", name="severity 5").click()
    expect(page.get_by_text("add-global(severity=5)")).to_be_visible()
    expect(page.get_by_label("Corrupted cloud in 3D")).to_be_visible()
    expect(page.get_by_text("the 50 points added")).to_be_visible()
    assert [count_warm_pixels(view) > 0 for view in capture_views(page)] == [False, True]
    assert measure_overflow(page) == 0

    page.goto(f"/#/audits/compare?first={audit.id}")
    select_option(page, "Second audit", targeted_audit.id)
    expect(page.locator(".warning").first).to_contain_text("different shapes")
    expect(page.get_by_role("row", name="limit").get_by_role("cell")).to_have_text(["2", "4"])
    find_button(page, "Accuracy before attack").click()
    expect(page.locator("#cells table")).to_have_count(2)
    assert measure_overflow(page) == 0

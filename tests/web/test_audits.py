import re

import numpy as np
from playwright.sync_api import expect

from tests.factories import make_test_clouds

from .page_actions import (
    LONG_RUNNING_ATTACK,
    MODEL,
    capture_views,
    count_warm_pixels,
    download_file,
    fill_fields,
    find_button,
    get_current_job,
    get_newest_job,
    measure_overflow,
    run_curl_snippet,
    select_option,
)


def test_heat_map_links_to_misclassified_shapes(page, service, furniture_zip, tmp_path):
    page.goto(f"/#/audits/new?model={MODEL}")
    page.get_by_label("Data set file").set_input_files(furniture_zip)
    expect(page.locator("#dataset option:checked")).to_contain_text("(12 shapes)")
    select_option(page, "Suite", "")
    select_option(page, "Method", "pgd")
    fill_fields(page, epsilon="0.001, 0.2", steps="4", limit="6")
    page.get_by_label("sor", exact=True).check()
    page.get_by_text("Target, seed").click()
    fill_fields(page, low_frequencies="")
    page.get_by_label("check accuracy").uncheck()
    assert measure_overflow(page) == 0
    find_button(page, "Start the audit").click()

    audit = get_current_job(page, service, "audit").wait()
    cells = audit.result.cells
    assert [(cell.budget.size, cell.defense, cell.n) for cell in cells] == [
        (size, defense, 6) for size in (0.001, 0.2) for defense in (None, "sor")
    ]
    expect(page.locator("#verdict")).to_contain_text("robust accuracy")
    tiles = page.locator("#cells td a")
    expect(tiles.locator("b")).to_have_text([f"{cell.asr:.1%}" for cell in cells])
    expect(page.get_by_role("img", name="ASR by epsilon").locator("circle")).to_have_count(2)
    find_button(page, "Without the defenses' own errors").click()
    expect(tiles.locator("b")).to_have_text(
        [f"{cell.defended_asr.rate:.1%}" for cell in cells if cell.defense]
    )
    page.get_by_role("button", name="Defenses", exact=True).click()
    assert download_file(page, "results.csv") == audit.read("results.csv")
    assert measure_overflow(page) == 0
    page.get_by_role("link", name="warnings").click()
    expect(page.locator("#warnings")).to_be_in_viewport()

    run_curl_snippet(page, tmp_path)
    repeated_audit = get_newest_job(service, "audit")
    assert repeated_audit.job.spec == audit.job.spec
    assert (tmp_path / "report.html").read_bytes() == repeated_audit.read("report.html")

    cell = cells[2]
    failed_names = [sample.name for sample in audit.samples(run=cell.run, model=cell.model, success=True)]
    assert len(failed_names) == cell.fooled > 1
    tiles.nth(2).click()
    expect(page.locator("tbody a")).to_have_text(failed_names)
    assert measure_overflow(page) == 0
    page.get_by_role("link", name=failed_names[0]).click()
    page.get_by_role("link", name="Next").click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text(failed_names[1])
    expect(page.locator(".verdict h2")).to_contain_text("Fooled")
    assert count_warm_pixels(capture_views(page)[1]) > 0


def test_partial_results_are_shown_while_running_and_after_cancel(page, service, furniture):
    options = {"limit": 1, "low_frequencies": [], "check_accuracy": False}
    audit = service.client.audit(
        furniture, MODEL, attacks=[{"name": "pgd", "steps": 1}, LONG_RUNNING_ATTACK], **options
    )
    page.goto(f"/#/audits/{audit.id}")
    expect(page.locator("#cells tbody th")).to_contain_text(["steps=1"])
    expect(page.get_by_role("status")).to_have_text("Running")
    find_button(page, "Cancel").click()
    expect(page.locator("#verdict")).to_contain_text("This audit was canceled")
    expect(page.locator("#cells tbody th")).to_have_count(1)
    assert audit.refresh().status == "canceled"

    failed_job = service.http.get(f"/audits/{audit.id}").json() | {"status": "failed", "error": "no memory"}
    page.route(re.compile(rf"/audits/{audit.id}(\?|$)"), lambda route: route.fulfill(json=failed_job))
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("This audit failed")
    expect(page.locator("main")).not_to_contain_text("still running")


def test_gate_field_sets_the_budget_of_the_verdict(page, service, furniture):
    dataset = service.client.add_dataset(furniture, name="gated").wait().result
    page.goto(f"/#/audits/new?model={MODEL}&dataset={dataset.name}@{dataset.version}")
    select_option(page, "Suite", "")
    select_option(page, "Method", "pgd")
    fill_fields(page, epsilon="0.5", steps="2", limit="2", min_robust_accuracy="90%", gate="linf:0.3")
    find_button(page, "Start the audit").click()

    audit = get_current_job(page, service, "audit").wait()
    verdict = audit.result.verdict
    assert verdict.min_robust_accuracy == 0.9
    assert (verdict.outcome, str(verdict.budget), verdict.shapes) == ("fail", "linf 0.3", 2)
    expect(page.locator("#verdict")).to_contain_text(verdict.budget.describe())
    expect(page.locator("#verdict")).to_contain_text("Shapes: 2")
    expect(page.locator("#verdict")).to_contain_text("Outside the gate: at linf 0.5")
    page.goto("/#/audits")
    expect(page.locator(f"tr:has(a[href$='{audit.id}']) .status")).to_have_text("fail")
    assert measure_overflow(page) == 0


def test_external_clouds_are_scored_without_attacks(page, service, tmp_path):
    clouds = make_test_clouds()
    for name, shift in {"originals": 0, "shifted": 0.005}.items():
        np.savez(tmp_path / f"{name}.npz", points=clouds + shift, labels=["chair", "table"])
        service.client.add_dataset(tmp_path / f"{name}.npz").wait()
    page.goto(f"/#/audits/new?model={MODEL}&dataset=originals@1")
    select_option(page, "Suite", "-")
    page.get_by_text("External clouds", exact=True).click()
    page.get_by_label("shifted@1", exact=True).check()
    page.get_by_text("Target, seed").click()
    fill_fields(page, low_frequencies="")
    find_button(page, "Start the audit").click()

    [cell] = get_current_job(page, service, "audit").wait().result.cells
    assert cell.variant == "external(shifted-v1)"
    expect(page.locator("#cells tbody th")).to_contain_text(["shifted-v1"])

import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from .page_actions import (
    LONG_RUNNING_ATTACK,
    MODEL,
    capture_views,
    copy_snippet,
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


def test_form_submits_attack_on_example(page, service):
    page.goto("/")
    find_button(page, "Use the example chair").click()
    select_option(page, "Model", MODEL)
    select_option(page, "True class", "chair")
    select_option(page, "Method", "pgd")
    fill_fields(page, epsilon="0.1", steps="5")
    for label in "sor", "srs", "Chain them":
        page.get_by_label(label, exact=True).check()
    page.get_by_text("Parameters of srs").click()
    fill_fields(page, share="0.25")
    assert measure_overflow(page) == 0
    find_button(page, "Run the attack").click()

    job = get_current_job(page, service, "attack").wait()
    spec, result = job.job.spec, job.result
    assert (spec["model"], spec["label"]) == (MODEL, "chair")
    assert spec["attack"].items() >= {"name": "pgd", "epsilon": 0.1, "steps": 5}.items()
    expect(page.get_by_role("row", name=f"{MODEL} behind sor+srs(share=0.25)")).to_be_visible()
    for side, prediction in (".clean", result.clean), (".adversarial", result.adversarial):
        expect(page.locator(f"{side} li > :first-child")).to_have_text(
            [entry.label for entry in prediction.top]
        )
    expect(page.locator(".verdict h2")).to_contain_text("Fooled" if result.success else "Not fooled")
    shifts = page.get_by_role("row", name="Largest shift").get_by_role("cell")
    expect(shifts).to_have_text([f"{d.max_shift:.3g}" for d in (result.distances, result.input_distances)])
    assert download_file(page, "adversarial.ply") == job.read("adversarial.ply")
    assert measure_overflow(page) == 0

    expect(page.locator("#settings")).to_contain_text("then srs(share=0.25)")
    assert set(page.locator("#settings dt").all_text_contents()) == {name.replace("_", " ") for name in spec}

    find_button(page, "Check the downloaded file").click()
    prediction = get_current_job(page, service, "prediction").wait().result
    assert prediction.undefended.label == result.adversarial.label
    assert prediction.undefended.confidence == pytest.approx(result.adversarial.confidence, abs=1e-3)


def test_form_lists_every_method_and_parameter(page, service):
    def list_parameters(method):
        return sorted(name.replace("_", " ") for name in method["parameters"]["properties"] if name != "name")

    methods = service.client.methods()
    page.goto("/")
    attack = page.get_by_role("region", name="Attack")
    for method in methods["attacks"]:
        select_option(page, "Method", method["name"])
        assert sorted(attack.locator(".fields label").all_text_contents()) == list_parameters(method)
    for method in methods["defenses"]:
        page.get_by_label(method["name"], exact=True).check()
        labels = page.locator(f".choices > :has([id='defenses.{method['name']}']) .fields label")
        assert sorted(labels.all_text_contents()) == list_parameters(method)


def test_form_lists_only_classifiers_and_selects_default(page, service):
    [card] = [card for card in service.client.models() if card["name"] == MODEL]
    cards = [
        card | {"name": "part", "architecture": {"name": "autoencoder"}, "classes": []},
        card,
        card | {"name": "pointnet-modelnet40-aug"},
    ]
    page.route("**/models", lambda route: route.fulfill(json=cards))
    page.goto("/")
    expect(page.locator("#model option")).to_have_text([MODEL, "pointnet-modelnet40-aug"])
    expect(page.locator("#model")).to_have_value("pointnet-modelnet40-aug")


def test_views_show_displacement_and_share_camera(page, attack):
    def compare_views(before, after):
        return [not np.array_equal(*pair) for pair in zip(before, after, strict=True)]

    page.goto(f"/#/attacks/{attack.id}")
    clean, adversarial = first = capture_views(page)
    assert count_warm_pixels(clean) == 0
    assert count_warm_pixels(adversarial) > 200

    page.locator("canvas").last.hover()
    page.mouse.down()
    page.mouse.move(700, 300)
    page.mouse.up()
    assert compare_views(first, dragged := capture_views(page)) == [True, True]
    page.locator("canvas").first.press("ArrowLeft")
    assert compare_views(dragged, capture_views(page)) == [True, True]
    find_button(page, "Reset view").click()
    page.get_by_label("Trails").check()
    assert compare_views(first, with_trails := capture_views(page)) == [False, True]
    page.get_by_label("Mesh").uncheck()
    assert compare_views(with_trails, capture_views(page)) == [True, True]


def test_drag_and_drop_upload_highlights_dropped_points(page, service, attack):
    page.goto(f"/#/?model={MODEL}")
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "scan.xyz"));
            return transfer;
        }""",
        attack.read("clean.xyz").decode(),
    )
    page.locator(".drop").dispatch_event("drop", {"dataTransfer": transfer})
    select_option(page, "Method", "drop")
    fill_fields(page, epsilon="40", steps="1")
    find_button(page, "Run the attack").click()

    assert get_current_job(page, service, "attack").job.filename == "scan.xyz"
    clean, adversarial = capture_views(page)
    assert count_warm_pixels(clean) > 100
    assert count_warm_pixels(adversarial) == 0
    expect(page.get_by_text("the 40 points dropped")).to_be_visible()
    expect(page.get_by_label("Mesh")).to_have_count(0)


def test_preview_is_shown_without_webgl(page, attack):
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    page.goto(f"/#/attacks/{attack.id}")
    expect(page.get_by_role("img", name="adversarial cloud")).to_have_js_property("naturalWidth", 960)


def test_snippets_reproduce_attack_for_any_filename(page, service, attack, tmp_path):
    name = "<img src=x> it's $(touch ran) `touch ran`;type=a,é.ply"
    (tmp_path / name).write_bytes(attack.read("clean.ply"))
    method = {"name": "pgd", "steps": 2, "adaptive": True}
    job = service.client.attack(tmp_path / name, model=MODEL, attack=method, defenses=["sor"], seed=2**62 + 1)
    page.goto(f"/#/attacks/{job.wait().id}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)

    assert_snippets_reproduce(page, service, job, tmp_path)
    assert get_newest_job(service, "attack").job.filename == name
    assert not (tmp_path / "ran").exists()


def test_snippets_fetch_the_example_chair(page, service, attack, tmp_path):
    page.goto(f"/#/attacks/{attack.id}")
    assert_snippets_reproduce(page, service, attack, tmp_path)


def assert_snippets_reproduce(page, service, job, directory):
    output_path = directory / "adversarial.ply"
    run_curl_snippet(page, directory)
    assert get_newest_job(service, "attack").job.spec == job.job.spec
    assert output_path.read_bytes() == job.read("adversarial.ply")
    output_path.unlink()
    subprocess.run([sys.executable, "-c", copy_snippet(page, "Python")], cwd=directory, check=True)
    assert output_path.read_bytes() == job.read("adversarial.ply")


def test_polling_survives_outage_and_job_is_canceled_and_deleted(page, service, chair_file):
    job = service.client.attack(chair_file, model=MODEL, attack=LONG_RUNNING_ATTACK)
    page.goto(f"/#/attacks/{job.id}")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"0\.\d*[1-9]"))
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_text("")

    find_button(page, "Cancel").hover()
    page.mouse.down()
    page.mouse.up()
    expect(find_button(page, "Resume")).to_be_visible()
    with page.expect_request("**/resume") as request_info:
        page.mouse.down(click_count=2)  # the second half of a double click
        page.mouse.up(click_count=2)
        assert job.refresh().status == "canceled"
        find_button(page, "Resume").click()
    assert request_info.value.response().status == 202
    expect(page.get_by_role("status")).to_have_text("Running")
    find_button(page, "Delete").click()
    find_button(page.get_by_role("dialog"), "Delete").click()
    expect(page).to_have_url(f"{service.url}/#/attacks")
    assert service.http.get(f"/attacks/{job.id}").status_code == 404


def test_unknown_job_shows_problem_detail(page, service):
    page.goto("/#/attacks/nothing")
    detail = service.http.get("/attacks/nothing").json()["detail"]
    expect(page.locator(".problem")).to_contain_text(detail.rpartition(": ")[2].replace("`", ""))


def test_attack_is_submitted_by_keyboard(page, service):
    def focus_by_tab(control):
        expect(control).to_be_visible()
        for _ in range(40):
            page.keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {control}")

    page.goto(f"/#/?model={MODEL}")
    focus_by_tab(page.get_by_label("Shape file"))
    focus_by_tab(find_button(page, "Use the example chair"))
    page.keyboard.press("Enter")
    expect(page.locator(".drop")).to_contain_text("chair.ply")
    focus_by_tab(page.get_by_label("Method"))
    page.keyboard.type("noise")
    focus_by_tab(page.get_by_label("epsilon"))
    page.keyboard.type("0.05\n")
    attack = get_current_job(page, service, "attack").job.spec["attack"]
    assert (attack["name"], attack["epsilon"]) == ("noise", 0.05)
    focus_by_tab(page.get_by_label("Adversarial cloud in 3D"))

"""What all forms share: drafts, errors, files and submissions."""

import json
import re

from playwright.sync_api import expect

from .page_actions import (
    MODEL,
    fill_fields,
    find_button,
    get_current_job,
    get_field,
    measure_overflow,
    run_curl_snippet,
    select_option,
)


def capture_spec(page, button_name, path):
    """Submit the form, and return the spec of its request, which is refused before it reaches the service."""
    page.route(f"**/{path}", lambda route: route.fulfill(status=429, json={"detail": "refused"}), times=1)
    with page.expect_request(f"**/{path}") as request_info:
        find_button(page, button_name).click()
    expect(page.locator("#alert")).to_contain_text("refused")
    return request_info.value.post_data_json


def assert_error(field, text):
    expect(field).to_have_attribute("aria-invalid", "true")
    expect(field).to_have_accessible_description(re.compile(text))


def test_settings_of_a_file_go_with_it_and_changed_settings_are_visible(page, chair_file):
    page.goto(f"/#/?model={MODEL}")
    page.get_by_label("Shape file").set_input_files(chair_file)
    fill_fields(page, up="y")
    select_option(page, "True class", "table")
    page.get_by_label("Shape file").set_input_files(chair_file)
    expect(get_field(page, "up")).to_have_value("y")
    find_button(page, "Use the example chair").click()
    expect(get_field(page, "up")).to_have_value("")
    expect(page.locator("#label")).to_have_value("")

    summary = page.get_by_text("Seed and protocol")
    summary.click()
    fill_fields(page, seed="7")
    summary.click()
    expect(page.get_by_text("seed: 7")).to_be_visible()

    page.get_by_text("Transfer", exact=True).click()
    expect(get_field(page, "dgcnn-modelnet40")).to_be_visible()
    expect(get_field(page, "pointnet-faces")).to_have_count(0)


def test_back_and_reload_keep_values_and_scroll_position(page):
    def assert_form_is_restored():
        expect(get_field(page, "epsilon")).to_have_value("0.123")
        expect(page.locator("#model")).to_have_value("dgcnn-modelnet40")
        expect(page.locator(".drop b")).to_have_text("chair.ply")
        assert page.evaluate("scrollY") == 400

    page.goto(f"/#/?model={MODEL}")
    find_button(page, "Use the example chair").click()
    expect(page.locator(".drop b")).to_have_text("chair.ply")
    select_option(page, "Model", "dgcnn-modelnet40")
    fill_fields(page, epsilon="0.123")
    page.evaluate("scrollTo(0, 400); location.hash = '#/models'")
    expect(page.get_by_role("heading", name="The zoo")).to_be_visible()
    assert page.evaluate("scrollY") == 0
    page.go_back()
    assert_form_is_restored()
    page.reload()
    assert_form_is_restored()


def test_errors_mark_their_fields(page):
    page.goto(f"/#/?model={MODEL}")
    file_input, submit_button = page.get_by_label("Shape file"), find_button(page, "Run the attack")
    submit_button.click()
    assert_error(file_input, "there is no shape yet")
    file_input.set_input_files(
        {"name": "torn.off", "mimeType": "text/plain", "buffer": b"OFF\n8 6 0\n0 0 0\n"}
    )
    submit_button.click()
    assert_error(file_input, "^torn.off: ")

    find_button(page, "Use the example chair").click()
    fill_fields(page, epsilon="large", steps="0")
    get_field(page, "srs").check()
    page.get_by_text("Parameters of srs").click()
    fill_fields(page, share="2")
    page.get_by_text("Parameters of srs").click()
    submit_button.click()
    assert_error(get_field(page, "epsilon"), "^must be a number")
    assert_error(get_field(page, "steps"), "^must be greater than or equal to 1")
    assert_error(get_field(page, "share"), "^must be less than")
    expect(get_field(page, "share")).to_be_visible()
    expect(page.locator("#alert")).to_contain_text("epsilon: must be a number")
    expect(page.locator("#alert")).not_to_contain_text(re.compile(r"spec\.|defenses"))
    expect(get_field(page, "epsilon")).to_be_focused()
    assert measure_overflow(page) == 0

    get_field(page, "srs").uncheck()
    select_option(page, "Method", "drop")
    fill_fields(page, epsilon="1.5")
    submit_button.click()
    assert_error(get_field(page, "epsilon"), "must be a whole number")
    fill_fields(page, epsilon="2")
    expect(page.locator("[aria-invalid]")).to_have_count(0)


def test_audit_errors_find_their_attack_after_a_sweep_and_hinted_values_parse(page):
    page.goto(f"/#/audits/new?model={MODEL}&dataset=any")
    select_option(page, "Suite", "")
    fill_fields(page, epsilon="0.01, 0.02, 0.03", gate="0.01")
    find_button(page, "Add an attack").click()
    second_attack = page.get_by_role("group", name="Attack 2")
    fill_fields(second_attack, epsilon="-1")
    find_button(page, "Start the audit").click()
    assert_error(get_field(second_attack, "epsilon"), "^must be greater than 0")
    assert_error(get_field(page, "gate"), "expected KIND:SIZE")
    expect(page.locator("[aria-invalid]")).to_have_count(2)

    second_attack.get_by_text("Other parameters").click()
    fill_fields(second_attack, overshoot="Null")
    page.get_by_text("Target, seed").click()
    fill_fields(page, min_robust_accuracy="57 %", low_frequencies="")
    spec = capture_spec(page, "Start the audit", "audits")
    assert spec["attacks"][1] == {"name": "aof", "epsilon": -1, "overshoot": None}
    assert (spec["min_robust_accuracy"], spec["low_frequencies"]) == (0.57, [])


def test_audit_waits_for_the_upload_in_progress(page, furniture_zip):
    pending_uploads = []
    page.route("**/datasets?reuse=true", lambda route: pending_uploads.append(route))
    page.route("**/audits", lambda route: route.fulfill(status=429, json={"detail": "refused"}))
    page.goto("/#/audits/new?dataset=previous")
    page.get_by_label("Data set file").set_input_files(furniture_zip)
    with page.expect_request("**/audits") as request_info:
        find_button(page, "Start the audit").click()
        expect(find_button(page, "Start the audit")).to_have_attribute("aria-busy", "true")
        pending_uploads[0].continue_()
    assert request_info.value.post_data_json["dataset"].startswith("furniture@")


def test_unreadable_files_are_named(page, chair_file, tmp_path):
    path = tmp_path / "scan.ply"
    path.write_bytes(chair_file.read_bytes())
    page.goto("/#/predictions/new")
    page.get_by_label("Shape file").set_input_files(path)
    expect(page.locator(".drop b")).to_have_text("scan.ply")
    path.unlink()
    find_button(page, "Classify").click()
    assert_error(page.get_by_label("Shape file"), "scan.ply: the file was changed, moved or deleted")

    # Only the browser's own drag can carry a directory.
    box, session = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
    drag = {"x": box["x"] + 20, "y": box["y"] + 20}
    drag["data"] = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", drag | {"type": event_type})
    expect(page.locator("#alert")).to_contain_text(f"{tmp_path.name} is a directory")


def test_retry_after_lost_response_creates_one_certified_prediction(page, service, tmp_path):
    keys = []

    def drop_response(route):
        keys.append(route.request.headers["idempotency-key"])
        route.abort()

    page.goto(f"/#/predictions/new?model={MODEL}")
    find_button(page, "Use the example chair").click()
    get_field(page, "partition").check()
    assert measure_overflow(page) == 0
    page.route("**/predictions", drop_response, times=1)
    find_button(page, "Classify").click()
    expect(page.locator("#alert")).to_contain_text("cannot be reached")
    page.reload()
    with page.expect_request("**/predictions") as request_info:
        find_button(page, "Classify").click()
    assert request_info.value.headers["idempotency-key"] == keys[0]

    job = get_current_job(page, service, "prediction").wait()
    certificate = job.result.certificate
    expect(page.locator(".certificate")).to_contain_text(f"Certified by {certificate.votes} of 16 votes")
    expect(page.locator(".certificate")).to_contain_text(f"up to {certificate.radius:.0f} point")
    assert measure_overflow(page) == 0
    assert json.loads(run_curl_snippet(page, tmp_path))["label"] == job.result.label

    page.go_back()
    find_button(page, "Classify").click()
    assert get_current_job(page, service, "prediction").id != job.id

import itertools
import json
import re
import zipfile
from pathlib import Path

from playwright.sync_api import expect

from .page_actions import (
    LONG_RUNNING_ATTACK,
    MODEL,
    fill_fields,
    find_button,
    get_current_job,
    get_field,
    measure_overflow,
)

ZOO_MODEL = Path(__file__).parents[2] / "models" / MODEL
MARKUP = "<img src=x onerror=alert(1)>"


def test_list_cancels_and_deletes_jobs(page, service, chair_file):
    job = service.client.attack(chair_file, model=MODEL, attack=LONG_RUNNING_ATTACK)
    page.goto("/#/attacks")
    row = page.locator(f"tr:has(a[href$='{job.id}'])")
    expect(row).to_contain_text("running")
    expect(page.locator(".usage")).to_contain_text(re.compile(r"store [\d.]+ [kM]B"))
    find_button(row, "Cancel").click()
    expect(row).to_contain_text("canceled")
    assert measure_overflow(page) == 0
    find_button(row, "Delete").click()
    page.keyboard.press("Enter")  # the non-destructive button has the focus
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert job.refresh().status == "canceled"
    find_button(row, "Delete").click()
    find_button(page.get_by_role("dialog"), "Delete").click()
    expect(row).to_have_count(0)
    assert service.http.get(f"/attacks/{job.id}").status_code == 404


def test_waiting_job_links_to_the_job_that_it_waits_for(page, service, attack):
    cause = f"its turn on a worker, after your attack {attack.id} and other owners' jobs"
    job = service.http.get(f"/attacks/{attack.id}").json() | {"status": "queued", "waiting_for": cause}
    page.route("**/attacks?*", lambda route: route.fulfill(json={"items": [job], "next": None}))
    page.goto("/#/attacks")
    cell = page.get_by_role("cell", name="Waiting for its turn on a worker, after your attack and other")
    expect(cell.get_by_role("link")).to_have_attribute("href", f"#/attacks/{attack.id}")


def test_list_is_paginated_and_links_to_jobs(page, service, chair_file):
    oldest, *_, newest = [service.client.predict(chair_file, model=MODEL) for _ in range(26)]
    newest.wait()
    page.goto("/#/predictions")
    expect(page.locator("tbody tr")).to_have_count(25)
    page.get_by_role("link", name="Older").click()
    expect(page.get_by_role("link", name="Newest")).to_be_visible()
    page.locator("tbody th a").first.click()
    assert get_current_job(page, service, "prediction").id == oldest.id
    expect(page.get_by_role("listitem").first).to_contain_text(oldest.wait().result.label)


def test_model_is_uploaded_listed_shown_selectable_and_deleted(page, service, tmp_path):
    card = json.loads((ZOO_MODEL / "card.json").read_text("utf-8"))
    card |= {"description": MARKUP, "classes": [MARKUP, "comma, inside", *card["classes"][2:]]}
    (tmp_path / "card.json").write_text(json.dumps(card), "utf-8")
    page.goto("/#/models/uploads/new")
    page.get_by_label("Weights file").set_input_files(ZOO_MODEL / "weights.safetensors")
    page.get_by_label("Card file").set_input_files(tmp_path / "card.json")
    expect(get_field(page, "name")).to_have_value(MODEL)
    find_button(page, "Upload the model").click()
    expect(get_field(page, "name")).to_have_accessible_description(re.compile("is reserved"))
    assert measure_overflow(page) == 0
    fill_fields(page, name="mine")
    find_button(page, "Upload the model").click()
    expect(page.get_by_text("It is ready")).to_be_visible()
    assert service.http.get("/models/mine").json().items() >= (card | {"name": "mine"}).items()

    response = service.post_file("/models", "weights", b"no weights", card | {"name": "invalid"})
    failed_job = service.http.get(f"/models/{response.json()['id']}?wait=60").json()
    page.goto("/#/models")
    page.get_by_role("link", name="invalid").click()
    expect(page.locator("main [role=alert]")).to_contain_text(failed_job["error"].replace("`", ""))
    page.go_back()
    expect(page.get_by_role("row", name="mine@1")).to_contain_text(MARKUP)
    assert measure_overflow(page) == 0
    page.get_by_role("link", name="mine@1").click()
    expect(page.locator("pre")).to_contain_text("pointproof harden mine@1 --data train.zip -o mine-hardened")
    assert measure_overflow(page) == 0
    page.get_by_role("link", name="Attack this model").click()
    expect(page.locator("#model")).to_have_value("mine@1")
    expect(page.locator("#label option").nth(1)).to_have_text(MARKUP)
    page.go_back()
    find_button(page, "Delete").click()
    find_button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("None yet")).to_be_visible()
    assert service.http.get("/models/mine").status_code == 404


def test_dataset_is_uploaded_shown_audited_and_deleted(page, service, chair_file, tmp_path):
    truncated_name = f'chair/{MARKUP} style="x".off'
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.write(chair_file, "chair/one.ply")
        archive.writestr(truncated_name, "OFF\n8 6 0\n")
    page.goto("/#/datasets")
    page.get_by_label("Data set file").set_input_files(tmp_path / "odd.zip")
    dataset = get_current_job(page, service, "dataset")
    expect(page.get_by_text(truncated_name)).to_be_visible()
    assert measure_overflow(page) == 0
    page.get_by_role("link", name="Audit this data set").click()
    expect(page.locator("#dataset")).to_have_value("odd@1")

    audit = service.client.audit("odd", MODEL, attacks=[{"name": "pgd", "steps": 1}], low_frequencies=[])
    page.goto(f"/#/audits/{audit.id}")
    expect(page.locator("#warnings")).to_contain_text(truncated_name)

    page.get_by_role("link", name="Data sets").click()
    row = page.get_by_role("row", name="odd.zip")
    expect(row).to_contain_text("1 shape in 1 class")
    find_button(row, "Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("odd@1")
    find_button(page.get_by_role("dialog"), "Delete").click()
    expect(row).to_have_count(0)
    assert service.http.get(f"/datasets/{dataset.id}").status_code == 404


def test_dataset_of_sequences_is_uploaded(page, chair_file, tmp_path):
    with zipfile.ZipFile(tmp_path / "clips.zip", "w") as archive:
        for label, frame_index in itertools.product(["chair", "stool"], range(3)):
            archive.write(chair_file, f"{label}/clip/{frame_index}.ply")
    page.goto("/#/datasets")
    page.get_by_label("The next upload holds sequences").check()
    page.get_by_label("Data set file").set_input_files(tmp_path / "clips.zip")
    expect(page.get_by_role("definition").filter(has_text="2 shapes in 2 classes")).to_be_visible()

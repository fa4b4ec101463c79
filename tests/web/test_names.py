"""The names of uploaded files, as browsers send them."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from pointproof.app.drafts import derive_dataset_name

from pointproof.specs.jobs import AuditRequest, DatasetRequest

from .page_actions import MODEL, find_button, get_current_job, get_newest_job, run_curl_snippet


@pytest.mark.parametrize(
    ("filename", "expected_name"),
    [
        ("scans.v2.zip", "scans.v2"),
        ("scans.2026.01.TAR.gz", "scans.2026.01"),
        ("Stu\u0308hle (neu).zip", "Stühle-neu"),
        ("椅子@2.npz", "椅子-2"),
        ("कुर्सी.h5", "कुर्सी"),
        ("a\u202eb\u3000c.zip", "a-b-c"),
        ("...zip", "dataset"),
    ],
)
def test_dataset_is_named_after_its_file(filename, expected_name):
    assert derive_dataset_name(filename) == DatasetRequest(name=expected_name).name
    assert AuditRequest(dataset=f"{expected_name}@3").dataset == f"{expected_name}@3"


def test_dataset_with_any_name_is_audited(page, service, furniture_zip):
    upload = {
        "name": "椅子.v2.zip",
        "mimeType": "application/zip",
        "buffer": Path(furniture_zip).read_bytes(),
    }
    page.goto("/#/datasets")
    page.get_by_label("Data set file").set_input_files(upload)
    expect(page.get_by_role("heading", level=1)).to_have_text("椅子.v2@1")
    audit = service.client.audit("椅子.v2", MODEL, attacks=["noise"], limit=1, low_frequencies=[]).wait()
    assert audit.result.provenance.dataset == "椅子.v2@1"


def test_command_runs_for_a_name_with_quotes(page, service, attack, tmp_path):
    path = tmp_path / 'the "best" chair\'s.xyz'
    path.write_bytes(attack.read("clean.xyz"))
    page.goto(f"/#/predictions/new?model={MODEL}")
    page.get_by_label("Shape file").set_input_files(path)
    find_button(page, "Classify").click()
    job = get_current_job(page, service, "prediction")
    run_curl_snippet(page, tmp_path)
    repeated_job = get_newest_job(service, "prediction")
    assert repeated_job.id != job.id
    assert repeated_job.job.filename == job.job.filename == path.name

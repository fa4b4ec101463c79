import io
import json

import numpy as np
import pytest

from pointproof.errors import PointproofError
from tests.service.deployment import MODEL

CORRUPTIONS = ["add-global:severity=5", "occlusion:severity=1"]


@pytest.fixture(scope="session")
def audit(service, furniture):
    return service.client.audit(furniture, MODEL, corruptions=CORRUPTIONS, limit=4, low_frequencies=[]).wait()


def test_cell_leads_to_the_cloud_that_failed(service, audit):
    section = audit.grids()[0]
    assert (section.id, audit.result.cells) == ("corruptions", [])
    cell = section.grids[0].cells[0][0]
    shapes = list(audit.cell_shapes(cell.query, limit=1))
    assert len(shapes) == cell.rate.count > 1
    points = np.load(io.BytesIO(audit.read(f"{shapes[0].path}/adversarial.npy")))
    prediction = service.client.predict(points, model=MODEL).wait().result
    assert prediction.label == shapes[0].prediction.label != shapes[0].label
    assert prediction.confidence == pytest.approx(shapes[0].prediction.confidence, abs=1e-3)
    scene = json.loads(audit.read(f"corruptions/{MODEL}/1/0/scene"))
    assert (len(scene["adversarial"]), scene["shifts"], bool(scene["mesh"])) == (3 * 1024, None, True)
    assert b"before and after add-global(severity=5)" in audit.read("report.html")
    assert b"occlusion,occlusion(severity=1)" in audit.read("results.csv")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (f"corruptions/{MODEL}/2/0/preview.png", "scored no corruption 2"),
        (f"corruptions/{MODEL}/0/4/preview.png", "`position`"),
        ("corruptions/other/0/0/preview.png", "'other' scored no"),
        (f"cell-shapes?metric=corruption_error&model={MODEL}&run=1&corruption=2", "has 2 corruptions"),
        (f"cell-shapes?metric=asr&model={MODEL}", "give `run`"),
    ],
)
def test_unknown_cell_is_refused(audit, path, message):
    with pytest.raises(PointproofError, match=message):
        audit.read(path)


def test_rescoring_generates_the_same_corruptions_again(service, audit):
    options = {"clouds_from": audit.id, "baseline": audit.result, "low_frequencies": []}
    result = service.client.audit(**options).wait().result
    assert result.corruptions == audit.result.corruptions
    assert [comparison.p_value for comparison in result.corruption_comparison] == [1]
    # The data set has an unreadable file.
    assert result.verdict.reasons == ["1 of the shapes were not scored under corruptions"]


def test_catalog_lists_the_benchmarks_kinds(service):
    catalog = service.http.get("/corruptions").json()
    assert [len(kinds) for kinds in catalog["benchmarks"].values()] == [7, 15]
    assert catalog["kinds"][1]["sizes"] == [0.01, 0.02, 0.03, 0.04, 0.05]

"""How one result is shown: its outcome, and attacks that return a mesh or a sequence."""

import numpy as np
from playwright.sync_api import expect

from .page_actions import (
    MODEL,
    capture_views,
    count_warm_pixels,
    download_file,
    find_button,
    measure_overflow,
)

# The clean, the defended clean and the adversarial label of a chair whose target is "bed", and their tag.
OUTCOMES = [
    ("chair", None, "lamp", "wrong, but target missed"),
    ("chair", "chair", "bed", "fooled"),
    ("chair", "chair", "chair", "not fooled"),
    ("chair", "bed", "bed", "wrong by the defense alone"),
    ("lamp", "chair", "bed", "fooled"),
    ("lamp", "lamp", "bed", "wrong already"),
]


def test_each_row_is_tagged_by_the_labels_that_it_shows(page, service, attack):
    def build_evaluation(index, labels):
        clean, defended, adversarial = (
            name and {"label": name, "confidence": 1, "top": []} for name in labels
        )
        predictions = {"clean": clean, "defended": defended, "adversarial": adversarial}
        return {"model": MODEL, "defense": defended and f"defense{index}"} | predictions

    scene = service.http.get(f"/attacks/{attack.id}/scene").json()
    evaluations = [build_evaluation(index, row[:3]) for index, row in enumerate(OUTCOMES)]
    scene["sample"] |= {"label": "chair", "target": "bed", "evaluations": evaluations}
    page.route("**/scene", lambda route: route.fulfill(json=scene))
    page.goto(f"/#/attacks/{attack.id}")
    expect(page.locator("td .status")).to_have_text([row[3] for row in OUTCOMES])
    expect(page.locator(".verdict.fail h2")).to_have_text("✕Wrong, but target missed")


def test_adversarial_mesh_is_colored_by_displacement(page, service, chair_file):
    job = service.client.attack(chair_file, model=MODEL, attack="mesh-deform:steps=2").wait()
    page.goto(f"/#/attacks/{job.id}")
    clean, adversarial = capture_views(page)
    assert count_warm_pixels(clean) == 0
    assert count_warm_pixels(adversarial) > 200
    rate = job.result.resampled
    expect(page.locator(".verdict")).to_contain_text(f"{rate.count} of {rate.of} fresh samples")
    assert download_file(page, "adversarial.stl") == job.read("adversarial.stl")
    assert measure_overflow(page) == 0
    page.get_by_label("Deformation").fill("0")
    assert count_warm_pixels(capture_views(page)[1]) == 0


def test_sequence_is_played_with_the_label_of_each_frame(page, service, chair, tmp_path):
    frames = [chair.vertices * [1 + index / 4, 1, 1] for index in range(3)]
    np.savez(tmp_path / "clip.npz", frames=frames, faces=chair.faces)
    job = service.client.attack(tmp_path / "clip.npz", model=MODEL, attack="pgd:steps=2,history=true").wait()
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"/#/attacks/{job.id}")
    expect(page.get_by_text("frame 1 of 3")).to_be_visible()
    first_views = capture_views(page)
    page.get_by_role("slider", name="Frame").press("End")
    expect(page.get_by_text("frame 3 of 3")).to_be_visible()
    assert not np.array_equal(first_views[0], capture_views(page)[0])
    labels = page.locator(".strip").last.locator("i").evaluate_all("items => items.map((item) => item.title)")
    assert labels == [frame.label for frame in job.result.adversarial.frames]
    assert len(page.locator(".chart polyline").get_attribute("points").split()) == 3
    expect(page.get_by_role("link", name="adversarial.ply")).to_have_count(0)
    assert download_file(page, "adversarial.npz")[:2] == b"PK"
    assert measure_overflow(page) == 0
    find_button(page, "Play").click()
    page.wait_for_function("() => !document.querySelector('.playback').textContent.includes('frame 3')")
    find_button(page, "Pause").click()
    find_button(page, "Check the downloaded file").click()
    expect(page.locator(".top-classes li").first).to_contain_text(job.result.adversarial.label)
    expect(page.get_by_text("The model was given 3 frames, each a cloud")).to_be_visible()


def test_angles_of_a_pose_are_shown(page, service, chair_file):
    job = service.client.attack(chair_file, model=MODEL, attack="pose:bound=yaw,epsilon=30,steps=2").wait()
    page.goto(f"/#/attacks/{job.id}")
    expect(page.locator(".verdict")).to_contain_text(f"z {job.result.angles['z']:.3g}°")

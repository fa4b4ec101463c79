import os

import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from pointproof.store.keys import LOCAL_OWNER, create_key
from pointproof.store.tables import KeyRow

from .page_actions import download_file, find_button, run_curl_snippet


@pytest.fixture
def keys(service, attack):
    """API keys by owner. The service requires a key while this fixture is active."""
    with service.database.write() as session:
        keys_by_owner = {owner: create_key(session, owner) for owner in (LOCAL_OWNER, "other-team")}
    yield keys_by_owner
    with service.database.write() as session:
        session.execute(delete(KeyRow))


def test_page_prompts_for_key_sends_it_and_clears_it(page, service, attack, keys, tmp_path):
    def enter_key(key):
        page.get_by_role("dialog").get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    key = keys[LOCAL_OWNER]
    page.goto("/")
    expect(page.get_by_role("dialog")).to_contain_text("this service needs an API key")
    page.keyboard.press("Escape")
    find_button(page, "Try again").click()
    enter_key("wrong")
    expect(page.get_by_role("dialog")).to_contain_text("that key is unknown or revoked")
    enter_key(key)
    expect(find_button(page, "Run the attack")).to_be_visible()

    page.goto(f"/#/attacks/{attack.id}")
    page.reload()
    cloud = service.http.get(f"/attacks/{attack.id}/clean.xyz", headers={"Authorization": f"Bearer {key}"})
    assert download_file(page, "clean.xyz") == cloud.content
    assert key not in page.content()
    run_curl_snippet(page, tmp_path, env=os.environ | {"POINTPROOF_API_KEY": key})
    assert (tmp_path / "adversarial.ply").read_bytes() == download_file(page, "adversarial.ply")

    find_button(page, "Forget key").click()
    expect(page.get_by_role("dialog")).to_contain_text("this service needs an API key")


def test_scene_is_visible_only_to_its_owner(service, attack, keys):
    def get_status(key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return service.http.get(f"/attacks/{attack.id}/scene", headers=headers).status_code

    assert [get_status(key) for key in (keys[LOCAL_OWNER], keys["other-team"], None)] == [200, 404, 401]


@pytest.mark.parametrize("path", ["/", "/static/index.html"])
def test_content_security_policy_allows_only_same_origin_scripts(service, path):
    policy = service.http.get(path).headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy

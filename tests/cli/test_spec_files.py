import pytest

from pointproof.cli.options import build_spec
from pointproof.errors import InputError
from pointproof.specs.files import load_audit_options


@pytest.mark.parametrize(("name", "text"), [("SPEC.TOML", "limit = 3"), ("Spec.Json", '{"limit": 3}')])
def test_suffix_is_case_insensitive(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text)
    assert build_spec(path, None) == load_audit_options({"suite": str(path)})["suite"] == {"limit": 3}


@pytest.mark.parametrize("option", ["suite", "baseline"])
def test_missing_file_is_named(tmp_path, option):
    with pytest.raises(InputError, match=r"there is no such file: .*mistyped\.toml"):
        load_audit_options({option: str(tmp_path / "mistyped.toml")})

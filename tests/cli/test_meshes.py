import pytest

from pointproof.cli.shapes import attack
from pointproof.errors import InputError


def test_mesh_format_for_a_cloud_attack_is_refused_before_it_runs(chair_file, tmp_path):
    with pytest.raises(InputError, match=r"'pgd' returns a cloud, which \.stl cannot hold"):
        attack(chair_file, method="pgd", cloud=tmp_path / "adversarial.stl")

"""The pinned requirements agree with pyproject.toml. When they don't, run `make lock`."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.locations import REPOSITORY_ROOT

PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


@pytest.mark.parametrize("group", ["runtime", *PROJECT["dependency-groups"]])
def test_every_dependency_has_matching_pin(group):
    lines = (REPOSITORY_ROOT / "requirements" / f"{group}.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert [pin for pin in pins if [spec.operator for spec in pin.specifier] != ["=="]] == []

    for requirement in map(
        Requirement, PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"].get(group, [])
    ):
        name = canonicalize_name(requirement.name)
        versions = [spec.version for pin in pins if pin.name == name for spec in pin.specifier]
        assert versions, f"{name} is not pinned"
        assert list(requirement.specifier.filter(versions)) == versions

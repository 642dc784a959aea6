"""Files that are made from others still agree with them."""

import tomllib
from importlib import metadata

import pytest
from django.core.management import call_command
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ctxmesh
from tests.support.platform import ROOT, cli

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SDK = tomllib.loads((ROOT / "sdk/pyproject.toml").read_text())["project"]
ASKED_FOR = {
    "requirements.txt": PROJECT["dependencies"],
    "requirements-dev.txt": PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"],
}


def applicable(lines, extras=()):
    for requirement in map(Requirement, lines):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": each}) for each in ("", *extras)):
            yield requirement


def pins(file):
    lines = (ROOT / file).read_text().splitlines()
    return {canonicalize_name(each.name): str(each.specifier).removeprefix("==") for each in applicable(lines)}


def needed(lines):
    """The requirements, and all that they need in turn."""
    found, waiting = set(), list(applicable(lines))
    while waiting:
        if (requirement := waiting.pop()) not in found:
            found.add(requirement)
            waiting += applicable(metadata.requires(requirement.name) or (), requirement.extras)
    return found


@pytest.mark.parametrize("file", ASKED_FOR)
def test_pins_are_exactly_what_the_project_needs(file):
    pinned, requirements = pins(file), needed(ASKED_FOR[file])
    assert set(pinned) == {canonicalize_name(each.name) for each in requirements}, "run `make lock`"
    unmet = [each for each in requirements if not each.specifier.contains(pinned[canonicalize_name(each.name)], True)]
    assert unmet == [], "run `make lock`"


def test_development_uses_the_versions_that_production_does():
    assert pins("requirements.txt").items() <= pins("requirements-dev.txt").items()


def test_the_sdk_has_the_platforms_version_and_can_be_installed_beside_it():
    pinned = pins("requirements.txt")
    assert SDK["version"] == PROJECT["version"] == ctxmesh.__version__
    for each in applicable(SDK["dependencies"]):
        assert each.specifier.contains(pinned[canonicalize_name(each.name)]), each


def test_migrations_match_the_models(db):
    call_command("makemigrations", "--check", "--dry-run")


def test_crds_match_the_specs(tmp_path):
    assert cli("crds", "--into", tmp_path).returncode == 0
    made, kept = (
        {each.name: each.read_text() for each in folder.iterdir()} for folder in (tmp_path, ROOT / "k8s/crds")
    )
    assert kept == made, "run `ctxmesh crds --into k8s/crds`"

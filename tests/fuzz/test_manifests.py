"""Damaged manifests get a refusal or a verdict, never a 500. CTXMESH_TEST_EXAMPLES=200 makes it a long search."""

import json
import os
import re
from collections import Counter
from random import Random

import pytest

from ctxmesh.errors import Refusal
from ctxmesh.manifests import read
from tests.chaos.world import World
from tests.fuzz.mutations import garbled, mutated
from tests.support.platform import ROOT

EXAMPLES = int(os.environ.get("CTXMESH_TEST_EXAMPLES", 4))
pytestmark = pytest.mark.timeout(3600)

PAGES = [(ROOT / "docs" / name).read_text() for name in ("resources.md", "workflows.md", "guardrails.md")]
TEXTS = [block.encode() for page in PAGES for block in re.findall(r"(?s)```yaml\n(apiVersion.*?)```", page)]
TEXTS += [path.read_bytes() for path in sorted((ROOT / "examples").rglob("*.yaml"))]
GENERATED = json.loads(json.dumps(World(0).manifests(lambda name: f"http://127.0.0.1:9/{name}")))
GOOD = [*(document.value for text in TEXTS for document in read(text)), *GENERATED[::3]]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def test_a_damaged_manifest_is_refused_or_stored_as_it_was_sent(sealed):
    dice, outcomes = Random(EXAMPLES), Counter()
    sealed.apply(*GENERATED[:16], namespace="damaged")
    for _ in range(100 * EXAMPLES):
        good = dice.choice(GOOD)
        part = dice.choice(["spec"] * 5 + ["metadata"])
        manifest = {**good, "metadata": {**good["metadata"], "namespace": None}}
        manifest[part] = mutated(dice, manifest[part])
        response = sealed.api.post("/api/apply?namespace=damaged", content=json.dumps(manifest))
        assert response.status_code in (200, 409, 422), (manifest, sealed.server.output()[-3000:])
        if response.is_success:
            [stored] = response.json()["items"]
            assert without_nulls(stored["spec"]) == without_nulls(manifest["spec"])
            outcomes[stored["status"]["conditions"][0]["status"]] += 1
        else:
            assert response.json()["error"]["details"], manifest
            outcomes["refused"] += 1
    assert min(outcomes[each] for each in ("True", "False", "refused")) > 20


def test_garbled_text_is_read_or_refused_with_its_line():
    dice, refusals = Random(EXAMPLES), []
    for _ in range(100 * EXAMPLES):
        text = garbled(dice, dice.choice(TEXTS))
        try:
            assert all(document.line(("spec",)) >= 1 for document in read(text, "file"))
        except Refusal as refusal:
            refusals.append(refusal.message)
    assert len(refusals) > 50
    assert [each for each in refusals if not re.match(r"file:\d+: ", each)] == []


@pytest.mark.parametrize("text", ["a: 1\nb:\xa02\nc: 3", "a: 1\nb:\xa02"])
def test_a_no_break_space_from_a_web_page_is_named(text):
    with pytest.raises(Refusal, match="line 2: a no-break space"):
        read(text.encode())

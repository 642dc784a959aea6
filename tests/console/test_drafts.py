import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ctxmesh.manifests import read
from ctxmesh_project.console.drafts import as_yaml
from ctxmesh_project.terminal.text import printable

TRICKY = ["type", "<<", "on", "1e3", "0o7", "1_000", "~", "", "2026-01-01", "a: b", "a\r\nb", "x\n---\ny\n", "\u202e"]
texts = st.sampled_from(TRICKY) | st.text(" \n\t#:-,[]{}?'\"a1\ud800\x85\u2028\ufeff", max_size=6) | st.text(max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(values)
@example({each: [each, {"type": each}] for each in TRICKY})
def test_a_manifest_that_is_opened_and_saved_stays_the_same(spec):
    sent_back = printable(as_yaml({"spec": spec})).replace("\n", "\r\n")  # as a page shows it and a form sends it
    [document] = read(sent_back.encode())
    assert json.dumps(document.value) == json.dumps({"spec": spec})

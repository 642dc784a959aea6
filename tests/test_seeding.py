"""Seeded tests draw the same examples for everyone. See tests/support/seeding.py."""

import sys
from importlib import import_module

from hypothesis import given, settings
from hypothesis import strategies as st


def draw():
    drawn = []

    @settings(max_examples=200)
    @given(st.text(), st.integers(), st.floats(allow_nan=False))
    def collect(text, integer, number):
        drawn.append((text, integer, number))

    collect()
    return drawn


def test_examples_do_not_depend_on_what_has_been_imported(tmp_path, monkeypatch):
    before = draw()
    literals = [each for n in range(1000, 1200) for each in (f"word{n}", n, n + 0.5)]
    (tmp_path / "full_of_literals.py").write_text(f"LITERALS = {literals}")
    monkeypatch.syspath_prepend(tmp_path)
    import_module("full_of_literals")
    try:
        assert draw() == before
    finally:
        del sys.modules["full_of_literals"]
    assert len(set(before)) > 100

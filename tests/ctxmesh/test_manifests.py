import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxmesh import limits
from ctxmesh.errors import Refusal
from ctxmesh.manifests import bounds, builder, read

CLEAN = """\
kind: Workflow
metadata:
  name: greet
spec:
  description: |
    Grüße, 你好 🙂
    on two lines
  steps:
    - {name: first, retries: 2}
    - name: second
      retries: 2
"""
VALUE = {
    "kind": "Workflow",
    "metadata": {"name": "greet"},
    "spec": {
        "description": "Grüße, 你好 🙂\non two lines\n",
        "steps": [{"name": "first", "retries": 2}, {"name": "second", "retries": 2}],
    },
}
SAVED = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "joined after a bom": b"# first file\n---\n" + CLEAN.encode("utf-8-sig"),
    "powershell": codecs.BOM_UTF16_LE + CLEAN.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "comments": f"# top\n{CLEAN.replace('greet', 'greet  # why')}# end".encode(),
    "tabs after values": CLEAN.replace("greet", "greet\t").replace("2}", "2}\t").replace("spec:", "spec:\t").encode(),
    "tabs before comments": f"\t# top\n{CLEAN}\t# end".replace("greet", "greet\t# a").replace("|", "|\t# b").encode(),
    "tabs after colons": CLEAN.replace(": ", ":\t").encode(),
    "lines of tabs": CLEAN.replace("greet\n", "greet\n\t\n").replace("2}\n", "2}\n \t \n").encode(),
    "empty documents": f"---\n---\n# nothing\n---\n{CLEAN}---\n...\n".encode(),
    "merge keys": CLEAN.replace("- {", "- &step {").replace("      retries: 2", "      <<: *step").encode(),
    "json": json.dumps(VALUE).encode(),
    "json with tabs": json.dumps(VALUE, indent="\t").encode("utf-16"),
    "json among documents": f"---\n{json.dumps(VALUE)}\n---\n".encode(),
    "json array": json.dumps([VALUE]).encode(),
    "json list": json.dumps({"kind": "List", "items": [VALUE]}).encode(),
    "list": ("apiVersion: v1\nitems:\n- " + CLEAN.replace("\n", "\n  ") + "\nkind: List\n").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert [each.value for each in read(data)] == [VALUE]


@pytest.mark.parametrize("data", [b"", b"# nothing\n", b"---\n", b"kind: List\nitems: []", b"null"])
def test_a_file_with_nothing_in_it_has_no_manifests(data):
    assert read(data) == []


def test_only_what_json_would_call_a_number_or_boolean_is_one():
    (document,) = read(b"on: [on, no, 2026-01-01, 1:30, 1_000, '1', !!str 2, 010, 0x1f, 1e3, true, ~, =]\n7: x")
    strings = ["on", "no", "2026-01-01", "1:30", "1_000", "1", "2"]
    assert document.value == {"on": [*strings, 10, 31, 1000.0, True, None, "="], "7": "x"}


VALID = {
    "a: b\tc \t d": {"a": "b\tc \t d"},
    "a: b\t\n \tc\n\t\n  d": {"a": "b c\nd"},
    "a:\n-\tb\n-\t[c,\td\t\n\te]": {"a": ["b", ["c", "d e"]]},
    "a:\n \tb": {"a": "b"},
    "a: !!str\t&x\t1\t\nb: *x\t": {"a": "1", "b": "1"},
    "%YAML\t1.2\t# c\n---\t\na\t: 'b'\t\n...\t": {"a": "b"},
    "a: |-\t\n  \tb\t# c\n": {"a": "\tb\t# c"},
    "a: |\n \n  b\n": {"a": "\nb\n"},
    "a: >\n\n  \n   \n    b\n    c\n": {"a": "\n\n\nb c\n"},
    "a: |+\n  \n    \nb: 1": {"a": "\n\n", "b": 1},
    "a: [?b, ??, ? c : d]": {"a": ["?b", "??", {"c": "d"}]},
}


@pytest.mark.parametrize(("text", "value"), VALID.items())
def test_tabs_blank_lines_and_question_marks_mean_what_yaml_says(text, value):
    assert [each.value for each in read(text.encode())] == [value]


def test_a_tab_after_unquoted_text_does_not_join_it_to_the_next_document():
    assert [each.value for each in read(b"a\t\n---\nb")] == ["a", "b"]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    (document,) = read(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}")
    assert document.value["c"] == {"x": 3, "y": 1, "z": 2}


def test_a_path_leads_to_its_line_or_to_the_nearest_that_exists():
    _, second = read(f"kind: A\n---\n{CLEAN}".encode(), "flow.yaml")
    assert (second.source, second.line()) == ("flow.yaml", 3)
    assert second.line(("spec", "steps", 1, "retries")) == 13
    assert second.line(("spec", "steps", 1, "absent", 0)) == 12


def test_lines_are_found_in_json_and_in_a_list():
    (document,) = read(json.dumps({"kind": "List", "items": [VALUE]}, indent="\t").encode())
    assert document.line(("metadata", "name")) == 7


BOMB = "a0: &a0 xxxxxxxxxx\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 12))
DEEP_BY_ALIAS = "a0: &a0 1\n" + "".join(f"a{n}: &a{n} {'[' * 60}*a{n - 1}{']' * 60}\n" for n in range(1, 30))
REFUSED = {
    "duplicate": ("a: 1\nb: 2\na: 3", 422, "3: duplicate key 'a': it is also on line 1"),
    "duplicate in json": ('{"a": 1,\n"a": 2}', 422, "2: duplicate key 'a'"),
    "tab": ("a:\n\tb: 1", 422, "2: a tab is used to indent"),
    "tab after spaces": ("a:\n  \tb: 1", 422, "2: a tab is used to indent"),
    "tab before the first key": ("\ta: 1", 422, "1: a tab is used to indent"),
    "tab before a dash": ("a:\n \t- b", 422, "2: a tab is used to indent"),
    "tab before a block's text": ("a: |\n\tb", 422, "2: a tab is used to indent"),
    "wide blank line": ("a: |\n     \n  b", 422, "3: .*a blank line above has more spaces"),
    "tab on the line after a value": ("a:\n  b: c\n\td: 1", 422, "3: a tab is used to indent"),
    "unquoted colon": ("a: 1\nb: x ? y : z", 422, "2: .*quote a value"),
    "unclosed": ("a: [1,\nb: 2", 422, "2: this is not valid YAML.*line 1"),
    "template": ("a: {{ name }}", 422, "1: a key must be text"),
    "tag": ("a: 1\nb: !!python/name:os.getcwd", 422, "2: the tag !!python/name"),
    "negation": ("when: !has(input.a)", 422, "1: .*quote text that starts with !"),
    "infinity": ("a: .inf", 422, "1: .inf is not a number"),
    "infinity in json": ('{"a": 1e999}', 422, "1: 1e999 is not a number"),
    "endless number": ("a: " + "9" * 5000, 422, "1: 9+ is not a number"),
    "nul": ("a: 1\nb: \0", 422, "2: the control character U.0000"),
    "bad escape": ('a: "\\Uffffffff"', 422, "1: this is not valid YAML"),
    "unknown version": ("%YAML 1.9\n---\na: 1", 422, "1: this is not valid YAML"),
    "alias of itself": ("a: &a [*a]", 422, r"1: the alias \*a names no finished anchor"),
    "merge of text": ("a: {<<: b}", 422, "1: the merge key"),
    "alias bomb": (BOMB, 413, r"6: the alias \*a4 expands past the size limit"),
    "deep": ("a: " + "[" * 100_000, 422, "1: .*nested deeper"),
    "deep json": ('{"a":' * 101 + "1" + "}" * 101, 422, "1: .*nested deeper"),
    "deep by alias": (DEEP_BY_ALIAS, 422, "3: .*nested deeper"),
    "large": ("a: 1\n---\nb: " + "x" * limits.MANIFEST_BYTES, 413, "2: .*larger than the limit of 1 MiB"),
    "large json": (json.dumps({"a": "x" * limits.MANIFEST_BYTES}), 413, "1: .*larger than the limit"),
}


@pytest.mark.parametrize(("text", "status", "message"), REFUSED.values(), ids=REFUSED)
def test_an_unreadable_file_is_refused_with_its_line_and_cause(text, status, message):
    with pytest.raises(Refusal, match=f"^f.yaml:{message}") as refused:
        read(text.encode(), "f.yaml")
    assert refused.value.status == status


OVERSIZED = {
    "values": ("a:\t[" + "1," * bounds.MAX_YAML_VALUES + "]", "100,000 keys and values"),
    "documents": ("--- a\n" * (bounds.MAX_YAML_VALUES + 1), "5,000 manifests"),
    "an item in brackets": (f"kind: List\nitems: [{{a: {'x' * limits.MANIFEST_BYTES}}}]", "1 MiB"),
}


@pytest.mark.parametrize(("text", "limit"), OVERSIZED.values(), ids=OVERSIZED)
def test_oversized_yaml_is_refused_without_the_slow_parser(text, limit, monkeypatch):
    monkeypatch.delattr(builder, "YAML")
    with pytest.raises(Refusal, match=limit) as refused:
        read(text.encode())
    assert refused.value.status == 413


def test_the_limit_on_values_holds_for_yaml_that_only_the_slow_parser_reads(monkeypatch):
    monkeypatch.setattr(bounds, "MAX_YAML_VALUES", 10)
    with pytest.raises(Refusal, match="limit of 10 keys and values"):
        read(b'a: ["\\ud800", 1, 2, 3, 4, 5, 6, 7, 8]')


def test_punctuation_inside_text_counts_as_no_value():
    assert len(read(b"a: '" + b"b," * bounds.MAX_YAML_VALUES + b"'")) == 1


def test_a_legacy_encoding_is_refused_rather_than_guessed():
    with pytest.raises(Refusal, match=r"^line 2: .*UTF-8"):
        read("a: 1\nb: Grüße".encode("cp1252"))


def test_the_size_limit_is_for_each_manifest_not_the_list():
    item = {"a": "x" * (limits.MANIFEST_BYTES // 2)}
    assert len(read(json.dumps({"kind": "List", "items": [item] * 3}).encode())) == 3


PIECES = ["a", ": ", "- ", "\n", " ", "\t", "&a ", "*a", "<<", "[", "]", "{", "}", ",", '"', "|", "!", "?", "---", "%"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\x85", "\u2028", "\\", "#", "!!", "%41"]), max_size=12))
def test_any_text_is_either_read_as_json_or_refused(pieces):
    try:
        values = [each.value for each in read("".join(pieces).encode())]
    except Refusal as refusal:
        values = [refusal.body()]
    assert json.loads(json.dumps(values, allow_nan=False)) == values


@pytest.mark.parametrize("character", "\x85\u2028\u2029")
def test_the_line_breaks_of_yaml_1_1_are_ordinary_characters(character):
    text = f"x{character} y{character}"
    (document,) = read(f"a: \"{text}\"\nb: '{text}'\nc: |-\n  {text}\n# {text}z: 1\nd: {text}\ne: [{text}]".encode())
    assert document.value == {"a": text, "b": text, "c": text, "d": text, "e": [text]}
    assert document.line(("e",)) == 7

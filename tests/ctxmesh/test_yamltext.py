import json
import os
import re
import subprocess
from itertools import product

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ctxmesh import yamltext
from ctxmesh.cli.terminal import printing
from ctxmesh.cli.terminal.text import printable
from ctxmesh.manifests import read
from tests.support.platform import ROOT
from tests.support.programs import program

WORDS = ["type", "<<", "=", "on", "N", "Null", "~", "", "1e3", "+.5e3", "0o7", "0b1", "1_000", "1:30", "2026-01-01"]
SYNTAX = ["?a", "??", "a?", "a:", "a: b", "a #b", "a,b", "---", "a\r\nb", "x\n---\ny\n", "a\n\n", "a\n \nb", "a\n b"]
HIDDEN = ["\u202e", "\\\u202e", "\x1b[2J", "a\x85b", "a\u2028b", "a\n\ufeffb", "a\xa0", "\U000e0001" * 120, "a\n\tb"]
TEXTS = [*WORDS, *SYNTAX, *HIDDEN, "é 😀", "k" * 2000]
NUMBERS = [0, -1, 1.5, 1e22, -1e-7, 1.5e300]
EVERYWHERE = {each: [each, [each], {"type": each, each: 1}, {"text": each}] for each in TEXTS} | {"numbers": NUMBERS}

texts = st.sampled_from(TEXTS) | st.text(" \n\t#:-,[]{}?'\"a1.e+\ud800\x85\ufeff", max_size=6) | st.text(max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def read_back(text):
    return [json.dumps(document.value) for document in read(text.encode())]


@settings(max_examples=400)
@given(values)
@example(EVERYWHERE)
@example([-0.0, 10**2000])
def test_a_manifest_that_is_opened_and_saved_stays_the_same(spec):
    text = yamltext.dumps({"spec": spec})
    assert printable(text) == text, "a page or a terminal would be shown something else"
    assert read_back(text.replace("\n", "\r\n")) == [json.dumps({"spec": spec})]  # as a form sends it
    assert json.dumps(yaml.safe_load(text)) == json.dumps({"spec": spec}), "YAML 1.1 reads something else"


def test_every_short_mix_of_punctuation_reads_back():
    mixes = ["".join(each) for each in product("a?:-# \n,'", repeat=3)]
    spec = {"spec": [{each: each, "in": [each]} for each in mixes]}
    assert read_back(yamltext.dumps(spec)) == [json.dumps(spec)]


def test_documents_read_back_one_by_one():
    documents = [{"last": each} for each in TEXTS]
    assert read_back(yamltext.dumps_all(documents)) == list(map(json.dumps, documents))


def test_what_a_command_prints_reads_back(capsys):
    value = {"spec": EVERYWHERE, "last": "two\nlines\n"}
    printing.data(value, "yaml")
    assert read_back(capsys.readouterr().out) == [json.dumps(value)]


def test_kubectl_reads_the_same():
    manifest = {"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": EVERYWHERE}
    command = [program("kubectl"), "label", "--local", "--filename=-", "--output=json", "a=b"]
    printed = subprocess.check_output(command, input=yamltext.dumps(manifest).encode(), env={"KUBECONFIG": os.devnull})
    assert json.loads(printed)["spec"] == EVERYWHERE


def test_ordinary_values_are_written_as_people_write_them():
    text = """\
steps:
  - name: Grüße
    when: input.n > 1
    tools: [a, b]
    schema: {type: string}
    prompt: |
      Two
      lines
"""
    [document] = read(text.encode())
    assert yamltext.dumps(document.value) == text


def test_no_other_module_writes_yaml():
    sources = [path for package in ("apps", "ctxmesh", "ctxmesh_project") for path in (ROOT / package).rglob("*.py")]
    users = {path.name for path in sources if re.search(r"(?m)^(from|import) (ruamel|yaml)\b", path.read_text())}
    assert users == {"yamltext.py", "scanner.py", "builder.py", "bounds.py"}

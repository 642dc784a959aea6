"""No JSON Schema, with no value, can hold up or exhaust the process that checks it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from ctxmesh import schemas
from tests.support.compiling import faults, step
from tests.support.waiting import eventually


def linked(count, link):
    definitions = {f"d{index}": link({"$ref": f"#/$defs/d{index + 1}"}) for index in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": {**definitions, f"d{count}": {"type": "string"}}}


def doubling(keyword, count=40):
    return linked(count, lambda following: {keyword: [following, following]})


COSTLY_SCHEMAS = {
    "doubling allOf": doubling("allOf"),
    "doubling anyOf": doubling("anyOf"),
    "long chain of $ref": linked(25_000, lambda following: following),
    "many large patterns": {"allOf": [{"pattern": rf"\p{{L}}{{200}}{index}"} for index in range(5000)]},
}
COSTLY_VALUES = {
    "doubling at each level of the value": (
        {"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2},
        reduce(lambda inner, _: [inner], range(60), 1),
    ),
    "nested unevaluatedProperties": (
        reduce(
            lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(40), {"properties": {"a": {}}}
        ),
        {"a": 1},
    ),
    "wide schema and long list": ({"items": {"allOf": [{"minimum": -n} for n in range(20_000)]}}, [1] * 500_000),
    "backtracking pattern": ({"pattern": "(?=a)[ab]*c"}, "a" * 1_000_000),
}


@pytest.mark.parametrize("name", COSTLY_SCHEMAS)
def test_a_schema_that_is_costly_in_itself_is_a_fault(name):
    [fault] = schemas.schema_faults(COSTLY_SCHEMAS[name], ("outputSchema",))
    assert str(fault).startswith("outputSchema: is too costly as a JSON Schema")


@pytest.mark.parametrize("name", COSTLY_VALUES)
def test_a_costly_check_is_a_mismatch_that_names_the_limit_and_the_next_check_works(name):
    [fault] = schemas.mismatches(*COSTLY_VALUES[name], ("output",))
    assert str(fault) == "output: takes more than the limit of 1 s or 512 MiB to check against its schema"
    assert schemas.mismatches(doubling("anyOf", 2), "text") == []


def test_a_workflow_pays_for_one_costly_schema_only():
    steps = [step(f"s{index}", outputSchema=doubling("anyOf", 50 + index)) for index in range(128)]
    assert [each.partition(":")[0] for each in faults(*steps)] == ["spec.steps[0].outputSchema"]


def test_a_large_value_with_a_fault_in_every_item_is_told_the_first():
    [fault] = schemas.mismatches({"items": {"type": "string"}}, [1] * 500_000)
    assert str(fault) == '[0]: the value is not of type "string"'


def test_a_schema_with_references_reports_as_a_plain_one_does_from_many_threads():
    plain = {"properties": {"a\n": {"items": {"type": "integer"}}}, "required": ["b"]}
    referring = {"$ref": "#/$defs/it", "$defs": {"it": plain}}
    values = [{"a\n": [*range(count), "\ud800\0"]} for count in range(40)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda value: schemas.mismatches(referring, value), values))
    assert found == [schemas.mismatches(plain, value) for value in values]
    assert {fault.path for fault in found[7]} == {(), ("a\n", 7)}


def test_a_recursive_schema_checks_a_deep_tree():
    tree = {"properties": {"children": {"items": {"$ref": "#"}}, "name": {"pattern": "^(?!x)"}}}
    assert schemas.schema_faults(tree) == []
    [fault] = schemas.mismatches(tree, reduce(lambda inner, _: {"children": [inner]}, range(45), {"name": "x"}))
    assert fault.path == (*("children", 0) * 45, "name")


def test_one_namespaces_checks_take_only_some_of_the_few_processes(monkeypatch):
    running, released = [], threading.Event()

    def slowly(schema, value, seconds):
        if value != b'"quick"':
            running.append(value)
            released.wait(60)
        return None, []

    def check(namespace, value):
        schemas.namespace.set(namespace)
        return schemas.mismatches({"pattern": namespace + value}, value)

    monkeypatch.setattr(schemas, "_check_in_process", slowly)
    with ThreadPoolExecutor(30) as threads:
        try:
            flood = [threads.submit(check, "busy", str(n)) for n in range(10)]
            eventually(lambda: len(running) >= schemas.MAX_PROCESSES_PER_NAMESPACE)
            assert threads.submit(check, "calm", "quick").result(30) == []
            assert len(running) == schemas.MAX_PROCESSES_PER_NAMESPACE
            flood += [threads.submit(check, f"other-{n}", str(n)) for n in range(10)]
            eventually(lambda: len(running) == schemas.MAX_PROCESSES)
        finally:
            released.set()
    assert [each.result() for each in flood] == [[]] * 20

"""Requests that are past a limit, most of them by as much as the limit on a request allows."""

import json

from tests.support import manifests

MIB = 1024 * 1024
APPLY, RUN, INLINE = "/api/apply?namespace=limits", "/api/runs", "/api/workflows/runs"
STEP = {"name": "a", "agentRef": "echo"}
HEAD = f"apiVersion: {manifests.API_VERSION}\nkind: Workflow\nmetadata: {{name: big}}\nspec:\n"


def prepare(platform):
    platform.apply(manifests.registry(), manifests.agent("echo"), namespace="limits")


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def stored(steps, **spec):
    return compact(manifests.workflow("big", steps, **spec))


def inline(steps, input=None, **spec):
    return compact({"namespace": "limits", "input": input, "spec": {"registryRef": "main", "steps": steps, **spec}})


def run(input):
    return f'{{"namespace": "limits", "agent": "echo", "input": {input}}}'


def laughs():
    return HEAD + "  a0: &a0 [ha]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def expression(text):
    return inline([{**STEP, "input": {"x": text}}])


def doubling_schema():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/d0", "$defs": {**levels, "d40": False}}


REQUESTS = {
    "request of 4 MiB": (RUN, lambda: run('"' + "a" * 4 * MIB + '"'), 413, "4 MiB"),
    "request of 600 MiB": (RUN, lambda: (b" " * MIB for _ in range(600)), 413, "4 MiB"),
    "JSON 101 deep": (RUN, lambda: run("[" * 101 + "]" * 101), 422, "100 levels"),
    "JSON a million deep": (RUN, lambda: run("[" * MIB + "]" * MIB), 422, "100 levels"),
    "a million digits": (RUN, lambda: run("9" * MIB), 422, "JSON"),
    "unknown fields": (RUN, lambda: compact({f"f{n}": 0 for n in range(300_000)}), 422, "300,000 faults"),
    "a long field name": (RUN, lambda: compact({"f" * 3 * MIB: 0}), 422, "unknown field"),
    "scopes": (RUN, lambda: compact({"agent": "echo", "scopes": [0] * MIB}), 422, "100"),
    "JSON manifest of 1 MiB": (APPLY, lambda: stored([STEP], description="a" * MIB), 413, "1 MiB"),
    "YAML manifest of 3 MiB": (APPLY, lambda: HEAD + "  steps:\n" + "  - a\n" * (MIB // 2), 413, "1 MiB"),
    "YAML list of one large manifest": (APPLY, lambda: "items:\n- [" + "a," * MIB + "]\nkind: List", 413, "1 MiB"),
    "a million manifests": (APPLY, lambda: "[" + "{}," * MIB + "{}]", 413, "5,000"),
    "a million YAML documents": (APPLY, lambda: "--- a\n" * (MIB // 2), 413, "5,000"),
    "large JSON with a duplicate key": (APPLY, lambda: '{"items":[' + "1," * MIB + '1],"items":1}', 422, "duplicate"),
    "a million YAML values": (APPLY, lambda: "kind: List\nitems: [" + "a," * MIB + "]", 413, "100,000"),
    "YAML aliases": (APPLY, laughs, 413, "1 MiB"),
    "YAML 100,000 deep": (APPLY, lambda: HEAD + "  a: " + "[" * 100_000, 422, "100 levels"),
    "129 steps": (APPLY, lambda: stored([STEP] * 129), 422, "128"),
    "a million steps": (INLINE, lambda: inline([{}] * MIB), 422, "128"),
    "65 branches": (APPLY, lambda: stored([{**STEP, "branches": [{"when": "true", "to": ""}] * 65}]), 422, "64"),
    "input keys": (INLINE, lambda: inline([{**STEP, "input": {f"k{n}": [] for n in range(250_000)}}]), 422, "256"),
    "inline spec of 1 MiB": (INLINE, lambda: inline([STEP], inputSchema={"title": "a" * MIB}), 413, "1 MiB"),
    "expression of 4,097": (INLINE, lambda: expression("1" + " " * 4096), 422, "4096"),
    "expression 2,000 deep": (INLINE, lambda: expression("[" * 2000 + "]" * 2000), 422, "128"),
    "maxFanOut": (APPLY, lambda: stored([STEP], budget={"maxFanOut": 1025}), 422, "1024"),
    "maxSpawnDepth": (APPLY, lambda: stored([STEP], budget={"maxSpawnDepth": 33}), 422, "32"),
    "maxTotalSpawns": (APPLY, lambda: stored([STEP], budget={"maxTotalSpawns": 100_001}), 422, "100000"),
    "roster of 65": (APPLY, lambda: compact(manifests.team("t", "echo", [f"a{n}" for n in range(65)])), 422, "64"),
    "schema that doubles": (INLINE, lambda: inline([STEP], inputSchema=doubling_schema()), 422, "too costly"),
    "a million mismatches": (INLINE, lambda: inline([STEP], [1] * MIB, inputSchema={"items": False}), 422, "input"),
}

"""The definitions, as a real API server reads them."""

import random
from typing import Annotated, get_args

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from apps.kubernetes import copies, crds
from apps.kubernetes.objects import Type
from apps.registry.models import model_of
from ctxmesh.errors import Refusal
from ctxmesh.resources import kinds, manifests
from tests.support.manifests import agent, manifest

SCALARS = [
    *(None, True, False, 0, 1, 64, 10**15, 0.5, 2.0),
    *("", "a", "no", "1e3", "500m", "http://a.example/b", "é 😀 \x00\n\u2028", "x" * 63),
    *("a2a", "In", "Exists", "redact", "toolOutput", "email", "any", "editor", "run.finished"),
]
ANY_JSON = {"type": ["string", "null"], "default": None, "metadata": {"kind": [None, {}]}, "$ref": "#", "": 1.5}


def shape_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(shape_in, get_args(annotation))), None)


def accepts(adapter, value):
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError:
        return False
    return True


class Documents:
    """Makes documents that a shape accepts, out of awkward values, and notes which fields it has yet to use."""

    def __init__(self):
        self._random, self._choices = random.Random(0), {}
        self.unused = set()

    def of(self, shape):
        while True:
            fields = [name for name, each in shape.model_fields.items() if each.is_required() or self._is_heads()]
            document = {shape.model_fields[name].alias: self._value(shape, name) for name in fields}
            if accepts(TypeAdapter(shape), document):
                self.unused -= {(shape, name) for name in fields}
                return document

    def _is_heads(self):
        return self._random.random() < 0.6

    def _value(self, shape, name):
        if (shape, name) not in self._choices:
            field = shape.model_fields[name]
            inner = [self.of(each) for each in [shape_in(field.annotation)] * 8 if each]
            values = [*SCALARS, *inner]
            values += [ANY_JSON, [], {}, *([each] for each in values), *({"a.b/c": each} for each in SCALARS)]
            adapter = TypeAdapter(Annotated[field.annotation, *field.metadata, None])
            self._choices[shape, name] = [each for each in values if accepts(adapter, each)]
            self.unused.add((shape, name))
        return self._random.choice(self._choices[shape, name])


@pytest.mark.parametrize("kind", kinds.ALL, ids=lambda kind: kind.name)
def test_whatever_the_rest_api_accepts_the_cluster_accepts_and_keeps_whole(kube, namespace, kind):
    documents, at = Documents(), namespace if kind.namespaced else ""
    for _ in range(40):
        given = manifest(kind.name, "any", at or None, documents.of(kind.spec))
        parsed = manifests.parse(given)
        copy = copies.of(model_of(kind)(namespace=at, name="any", spec=parsed.written))
        for body in (given, copy):
            stored = kube.api.post(Type.of(kind).path(at), json=body, params={"dryRun": "All"})
            assert stored.status_code == 201, stored.text
            assert kind.spec.model_validate(stored.json()["spec"]) == parsed.spec
        assert stored.json()["spec"] == copy["spec"]
    assert documents.unused == set()


def test_the_largest_metadata_that_the_rest_api_takes_fits_in_the_cluster(apply, sync):
    def with_metadata(prefix, size):
        value = agent("a")
        value["metadata"] |= {"labels": {f"{'p' * prefix}/name": ""}, "annotations": {"n": "x" * (size - 1)}}
        return value

    apply(with_metadata(253, 255 * 1024))
    assert sync().problems == {}
    for too_large in (with_metadata(254, 1), with_metadata(1, 255 * 1024 + 1)):
        with pytest.raises(Refusal, match="at most"):
            apply(too_large)


@pytest.mark.parametrize("kind", kinds.ALL, ids=lambda kind: kind.name)
def test_every_field_has_a_description(kind):
    def undescribed(schema, path):
        for name, each in schema.get("items", schema).get("properties", {}).items():
            yield from [] if each.get("description") else [f"{path}.{name}"]
            yield from undescribed(each, f"{path}.{name}")

    schema = crds.definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert [each for part in ("spec", "status") for each in undescribed(schema["properties"][part], part)] == []


def test_kubectl_explains_a_field_and_refuses_a_misspelled_one(kube, namespace):
    assert "How many items run at once" in kube.kubectl("explain", "wf.spec.steps.map.parallelism").stdout
    text = "{apiVersion: agents.ctxmesh.ai/v1beta1, kind: AgentDeployment, metadata: {name: a}, spec: {imag: a}}"
    assert 'unknown field "spec.imag"' in kube.kubectl("apply", "-n", namespace, "-f-", input=text, check=False).stderr
    assert kube.kubectl("get", "wf,ar,at", "-n", namespace).stdout == ""

"""This module builds each kind's CustomResourceDefinition, from the same models that the REST API validates with.

Kubernetes takes only "structural" schemas, a small part of JSON Schema. What that part cannot say is let through, and
the mirror reports it in the object's status. Defaults are described but not declared, so a spec stays as written.
"""

import json

from pydantic import BaseModel

from apps.kubernetes.objects import GROUP, VERSION
from ctxmesh.jsontext import Json
from ctxmesh.resources.kinds import Kind
from ctxmesh.shapes import DNS_LABEL
from ctxmesh.specs.status import Status

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_FIRST_FAULT = '.status.conditions[?(@.status=="False")].message'
_KEPT = (
    *("type", "enum", "pattern", "required", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "maxProperties"),
)


def definition(kind: Kind) -> Json:
    spec = _schema(kind.spec)
    schema = {
        "description": spec["description"],
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {
                "type": "object",
                "properties": {"name": {"type": "string", "pattern": DNS_LABEL, "maxLength": 63}},
            },
            "spec": spec,
            "status": {"description": Status.__doc__, **_schema(kind.status)},
        },
    }
    columns = [
        ("Validated", '.status.conditions[?(@.type=="Validated")].status'),
        ("Synced", '.status.conditions[?(@.type=="Synced")].status'),
        *kind.columns,
    ]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *({"name": name, "type": "string", "jsonPath": path} for name, path in columns),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            {"name": "Message", "type": "string", "jsonPath": _FIRST_FAULT, "priority": 1},
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [kind.short_name],
                "categories": ["ctxmesh"],
            },
            "versions": [version],
        },
    }


def _schema(shape: type[BaseModel]) -> Json:
    schema = shape.model_json_schema()
    return _structural(schema, schema.get("$defs", {}))


def _structural(schema: Json, definitions: Json) -> Json:
    if reference := schema.get("$ref"):
        beside = {key: value for key, value in schema.items() if key != "$ref"}
        return _structural(definitions[reference.rpartition("/")[2]] | beside, definitions)
    if "anyOf" in schema:
        return _union(schema, definitions)

    result = _description(schema) | {key: schema[key] for key in _KEPT if key in schema}
    if "const" in schema:
        result["enum"] = [schema["const"]]
    if "exclusiveMinimum" in schema:
        result |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if "items" in schema:
        result["items"] = _structural(schema["items"], definitions)
    elif "properties" in schema:
        result["properties"] = {name: _structural(each, definitions) for name, each in schema["properties"].items()}
    elif isinstance(values := _values(schema), dict):
        result["additionalProperties"] = _structural(values, definitions)
    elif schema.get("type", "object") == "object":
        result |= _ANYTHING
    return result


def _union(schema: Json, definitions: Json) -> Json:
    choices = [each for each in schema["anyOf"] if each != {"type": "null"}]
    if len(choices) == 1:  # an optional field: the API server drops its null, as the platform does
        return _structural(choices[0] | {key: each for key, each in schema.items() if key != "anyOf"}, definitions)
    return _description(schema) | _ANYTHING | ({"nullable": True} if choices != schema["anyOf"] else {})


def _values(schema: Json) -> Json:
    """Return the schema of a map's values, if it has one."""
    return next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))


def _description(schema: Json) -> Json:
    text, default = schema.get("description"), schema.get("default")
    if text and isinstance(default, str | int | float) and default != "":
        text += f" Default: {json.dumps(default)}."
    return {"description": text} if text else {}

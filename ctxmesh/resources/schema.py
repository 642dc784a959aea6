"""This module builds one JSON Schema for every manifest, from the models that validate them.

It is written for editors, which know draft 7 best. They show each `description` on hover.
"""

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from ctxmesh.jsontext import Json
from ctxmesh.resources import kinds
from ctxmesh.resources.manifests import API_VERSION, SERVER_SET, Metadata
from ctxmesh.shapes import Shape

_REFERENCE = "#/definitions/{model}"
_SET_BY_THE_SERVER = {"description": "Set by the server, and ignored in a submitted manifest.", "doNotSuggest": True}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Json) -> bool:
        return False  # it would only repeat the field's name above its description


def of_all_manifests() -> Json:
    shapes: list[type[Shape]] = [Metadata, *(kind.spec for kind in kinds.ALL)]
    references, whole = models_json_schema(
        [(shape, "validation") for shape in shapes], ref_template=_REFERENCE, schema_generator=_ForEditors
    )
    definitions = whole["$defs"]
    definitions[Metadata.__name__]["properties"] |= dict.fromkeys(sorted(SERVER_SET), _SET_BY_THE_SERVER)
    definitions["Manifest"] = {
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": False,
        "properties": {
            "apiVersion": {"description": "The version of the manifest's format.", "enum": [API_VERSION]},
            "kind": {"description": "The kind of resource.", "enum": sorted(kinds.BY_NAME)},
            "metadata": references[Metadata, "validation"],
            "spec": {"description": "What the resource is. Its fields depend on the kind.", "type": "object"},
            "status": _SET_BY_THE_SERVER,
        },
        "allOf": [
            {"if": _is_kind(kind.name), "then": {"properties": {"spec": references[kind.spec, "validation"]}}}
            for kind in kinds.ALL
        ],
    }
    manifest = {"$ref": _REFERENCE.format(model="Manifest")}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A ctxmesh manifest",
        "if": _is_kind("List"),
        "then": {"required": ["items"], "properties": {"items": {"type": "array", "items": manifest}}},
        "else": manifest,
        "definitions": definitions,
    }


def _is_kind(name: str) -> Json:
    return {"required": ["kind"], "properties": {"kind": {"const": name}}}

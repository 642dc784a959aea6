"""YAML for kubectl, which reads YAML 1.1: to it a bare `no` is false, and `1_000` is a number."""

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from ctxmesh.jsontext import Json

_PLAINLY_TEXT = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][ -~]*", re.IGNORECASE | re.ASCII)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style = None if _PLAINLY_TEXT.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def dumps(documents: Iterable[Json]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.allow_unicode = False  # which also keeps control characters from a terminal
    yaml.width = 1 << 30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump_all(documents, text)
    return text.getvalue()

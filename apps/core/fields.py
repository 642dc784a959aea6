import json
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models import Func, IntegerField
from django.db.models.expressions import Combinable
from django.db.models.functions import Coalesce

from ctxmesh import jsontext
from ctxmesh.jsontext import Json

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


class JSONText(_Field):
    """Any JSON, in a text column. `jsonb` would refuse NUL and lone surrogates, and reorder keys. None is NULL."""

    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_prep_value(self, value: Json) -> str | None:
        return None if value is None else jsontext.dumps(value).decode()

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Json:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Json:
        return self.value_from_object(obj)  # or `dumpdata` would write Python's repr


def stored_bytes(*columns: str) -> Combinable:
    """Return an expression for the size of text columns, which PostgreSQL knows without reading them."""
    sizes = [Coalesce(Func(column, function="octet_length", output_field=IntegerField()), 0) for column in columns]
    total: Combinable = reduce(add, sizes)
    return total

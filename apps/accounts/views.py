"""What a client can ask about itself and about the platform."""

from datetime import datetime
from typing import Literal

from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts import keys
from apps.core.api import ApiView, PublicView
from apps.core.openapi import documented
from ctxmesh.jsontext import Json
from ctxmesh.resources.conditions import timestamp
from ctxmesh.shapes import Shape


class Identity(Shape):
    user: str
    superuser: bool
    """A superuser is an editor of every namespace."""
    roles: dict[str, Literal["runner", "viewer", "editor", "guest"]]
    """By namespace."""
    scopes: list[str]
    """The most that runs started with this token may exercise."""
    expires_at: datetime | None = None
    """When the token stops working, if it does."""


class JsonWebKeySet(Shape):
    keys: list[dict[str, str]]


class WhoAmI(ApiView):
    open_to_guests = ("GET",)

    @documented("whoami", returns=Identity, tag="platform")
    def get(self, request: Request) -> Json:
        """The token's user, with their roles."""
        caller = self.caller
        return {
            "user": caller.username,
            "superuser": caller.is_superuser,
            "roles": caller.roles,
            "scopes": caller.scopes,
            **({"expiresAt": timestamp(caller.expires_at)} if caller.expires_at else {}),
        }


class KeySet(PublicView):
    @documented("getKeySet", returns=JsonWebKeySet, tag="platform")
    def get(self, request: Request) -> Response:
        """The public keys that verify run tokens and envelopes."""
        return Response(keys.key_set(), headers={"Cache-Control": f"max-age={keys.NOTICE_SECONDS // 2}"})

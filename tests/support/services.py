"""Fixtures that reach the services and the API in this process, on the test database."""

import json

import pytest
from django.test import Client

from apps.accounts import tokens
from apps.registry import resources
from ctxmesh.resources import manifests


@pytest.fixture
def apply(db, namespace):
    """Stores manifests through the service, and returns each one's row."""

    def apply(*values, **options):
        parsed = [manifests.parse(value, namespace) for value in values]
        return [each.row for each in resources.apply(None, parsed, **options)]

    return apply


class Api(Client):
    def send(self, method, path, body):
        return self.generic(method, path, body if isinstance(body, str | bytes) else json.dumps(body))

    def apply(self, body, query=""):
        return self.send("POST", f"/api/apply{query}", body)


@pytest.fixture
def api_as(db):
    """A client for a new token. The arguments are those of `tokens.issue`."""
    return lambda *user, **options: Api(headers={"Authorization": f"Bearer {tokens.issue(*user, **options)}"})


@pytest.fixture
def api(api_as):
    return api_as("root", superuser=True)

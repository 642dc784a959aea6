"""This module is the client of the Kubernetes API server.

Only this module uses the `kubernetes` package, and only for credentials and transport: objects stay plain JSON, since
turning thousands into the package's models would cost more than the rest of a pass.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import urllib3
from kubernetes import client, config

from apps.kubernetes.objects import OWNER_LABEL, Type
from ctxmesh.jsontext import Json

PAGE_SIZE = 500
WATCH_SECONDS = 60


class Unreachable(Exception):
    """There is no cluster to talk to, so nothing else is worth trying now."""


class Refused(Exception):
    """The cluster answered one request with an error."""

    def __init__(self, status: int, body: Json) -> None:
        super().__init__(body.get("message") or f"the API server answered {status}")
        self.status = status
        self.lacks_namespace = status == 404 and (body.get("details") or {}).get("kind") == "namespaces"


class Cluster:
    """A connection to one cluster's API server. Threads may share it."""

    def __init__(self) -> None:
        """Connect to the cluster in `KUBECONFIG`, or the one that this process runs in.

        `~/.kube/config` is never used unasked.
        """
        settings, path = client.Configuration(), os.environ.get("KUBECONFIG")
        if not path and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise Unreachable("No cluster is configured. Set KUBECONFIG, or run this in a pod.")
        try:
            if path:
                config.load_kube_config(path, client_configuration=settings, persist_config=False)  # type: ignore[no-untyped-call]
            else:
                config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except Exception as error:  # a bad file can raise nearly anything, with its text (and so a token) in it
            cause = error if isinstance(error, config.ConfigException) else type(error).__name__
            raise Unreachable(f"Cannot read the cluster's credentials from {path or 'the pod'}: {cause}") from None
        settings.connection_pool_maxsize = 1024  # each watch keeps one
        # Any request may be repeated: a write that had arrived after all comes back as a conflict.
        settings.retries = urllib3.Retry(
            total=8,
            connect=0,
            read=1,
            other=0,
            allowed_methods=None,
            status_forcelist=[429],
            backoff_factor=0.1,
            raise_on_status=False,
        )
        self._client = client.ApiClient(settings)
        self._client.user_agent = "ctxmesh"
        self.address = settings.host

    def close(self) -> None:
        self._client.close()  # type: ignore[no-untyped-call]

    def list(self, type_: Type, namespace: str) -> dict[str, Json]:
        """Return a type's objects by name: all of them or an error, never a part."""
        return {each["metadata"]["name"]: each for each in self.items(type_, namespace)}

    def items(self, type_: Type, namespace: str) -> Iterator[Json]:
        query = {"limit": PAGE_SIZE, **_filter(type_)}
        while True:
            page = self._call("GET", type_.path(namespace), **query)
            # Only custom resources state their own version in a list.
            yield from ({"apiVersion": type_.api_version, **each} for each in page["items"] or [])
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def namespaces_with(self, type_: Type) -> set[str]:
        return {each["metadata"]["namespace"] for each in self.items(type_, "")}

    def serves(self, type_: Type) -> bool:
        discovery = self._unless_gone("GET", f"/apis/{type_.api_version}") or {}
        return any(each["name"] == type_.plural for each in discovery.get("resources", []))

    def get(self, type_: Type, namespace: str, name: str) -> Json | None:
        return self._unless_gone("GET", type_.path(namespace, name))

    def create(self, type_: Type, namespace: str, body: Json) -> Json:
        return self._call("POST", type_.path(namespace), body)

    def create_if_absent(self, type_: Type, namespace: str, body: Json) -> None:
        try:
            self.create(type_, namespace, body)
        except Refused as refusal:
            if refusal.status != 409:
                raise

    def replace(self, type_: Type, namespace: str, body: Json) -> Json:
        return self._call("PUT", type_.path(namespace, body["metadata"]["name"]), body)

    def set_status(self, type_: Type, namespace: str, live: Json, status: Json) -> None:
        metadata = live["metadata"]
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        self._unless_gone("PATCH", f"{type_.path(namespace, metadata['name'])}/status", patch)

    def delete(self, type_: Type, namespace: str, live: Json) -> None:
        """Delete that very object, and not another that has taken its name since."""
        metadata = live["metadata"]
        options = {"preconditions": {"uid": metadata["uid"]}}
        self._unless_gone("DELETE", type_.path(namespace, metadata["name"]), options)

    def version(self, type_: Type, namespace: str) -> str:
        """Return the resource version from which to watch what happens from now on."""
        return str(self._call("GET", type_.path(namespace), limit=1, **_filter(type_))["metadata"]["resourceVersion"])

    def events(self, type_: Type, namespace: str, version: str) -> Iterator[tuple[str, Json]]:
        """Yield the changes after `version`, for a minute. If that is too long ago, the server refuses with 410."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS, **_filter(type_)}
        query["resourceVersion"] = version
        with self._request("GET", type_.path(namespace), None, query, WATCH_SECONDS + 15) as response:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], event["object"])
                yield event["type"], event["object"]

    def _unless_gone(self, method: str, path: str, body: Json = None) -> Json | None:
        try:
            return self._call(method, path, body)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None

    def _call(self, method: str, path: str, body: Json = None, **query: Json) -> Json:
        with self._request(method, path, body, query, 30) as response:
            return json.loads(response.data)

    @contextmanager
    def _request(self, method: str, path: str, body: Json, query: Json, seconds: int) -> Iterator[Any]:
        content = "application/json-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": content}
        _, url, headers, _, _ = self._client.param_serialize(
            method, path, query_params=[*query.items()], header_params=headers, auth_settings=["BearerToken"]
        )
        try:
            with self._client.call_api(method, url, headers, body, _request_timeout=(5, seconds)).response as response:
                if response.status >= 300:
                    is_json = response.headers.get("Content-Type", "").startswith("application/json")
                    raise Refused(response.status, json.loads(response.data) if is_json else {})
                yield response
        except (urllib3.exceptions.HTTPError, client.ApiException, json.JSONDecodeError) as error:
            cause = getattr(error, "reason", error)
            raise Unreachable(f"No answer from the cluster at {self.address}: {cause}") from None


def _filter(type_: Type) -> dict[str, Json]:
    """Return the query that leaves out other people's Deployments, Services and policies."""
    return {} if type_.is_resource else {"labelSelector": OWNER_LABEL}

"""A real kube-apiserver and etcd, with the platform's manifests installed. No pod runs there, and no policy binds."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from tests.support.platform import ROOT
from tests.support.programs import program
from tests.support.waiting import eventually

SYNC_JOB = "system:serviceaccount:ctxmesh:ctxmesh-sync"


def _calico_stand_in(kind, plural, scope):
    """A definition that takes any object. CTXMESH_TEST_CALICO_SCHEMA may name Calico's own for policies."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.projectcalico.org"},
        "spec": {
            "group": "projectcalico.org",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v3", "served": True, "storage": True, "schema": schema}],
        },
    }
    return json.dumps(definition)


class Kubernetes:
    """A context manager. `api` and `kubectl` act as an administrator; `sync_config` is the sync job's own account."""

    def __init__(self, directory):
        self.directory = directory
        self._programs = {name: program(name) for name in ("etcd", "kube-apiserver", "kubectl")}
        self._port, self._etcd = free_port(), f"http://{HOST}:{free_port()}"
        self._token = secrets.token_hex()
        self.url = f"https://{HOST}:{self._port}"
        self.certificate = directory / "certs/apiserver.crt"

    def __enter__(self):
        with ExitStack() as self._stack:
            self._start_etcd()
            self._write_server_files()
            self.start_server()
            self._admin_config = self.config("admin", self._token)
            self._install()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubectl(self, *arguments, input="", check=True):
        command = [self._programs["kubectl"], "--kubeconfig", self._admin_config, *map(str, arguments)]
        env = {"HOME": str(self.directory)}
        done = subprocess.run(command, input=input, env=env, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def get(self, type_, namespace, name):
        response = self.api.get(type_.path(namespace, name))
        return None if response.status_code == 404 else _body(response)

    def list(self, type_, namespace):
        return {each["metadata"]["name"]: each for each in _body(self.api.get(type_.path(namespace)))["items"]}

    def create(self, type_, namespace, body):
        return _body(self.api.post(type_.path(namespace), json=body, params={"fieldValidation": "Strict"}))

    def patch(self, type_, namespace, name, changes):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _body(self.api.patch(type_.path(namespace, name), content=json.dumps(changes), headers=headers))

    def delete(self, type_, namespace, name):
        _body(self.api.delete(type_.path(namespace, name)))

    def create_namespace(self, name):
        _body(self.api.post("/api/v1/namespaces", json={"metadata": {"name": name}}))

    def writes(self):
        """Every write that the sync job's account has asked for, in order, from the server's audit log."""
        events = map(json.loads, (self.directory / "audit.log").read_text().split("\n")[:-1])
        return [{"verb": each["verb"], **each["objectRef"]} for each in events if "objectRef" in each]

    def config(self, name, token, url=None):
        cluster = {"server": url} if url else {"server": self.url, "certificate-authority": str(self.certificate)}
        path = self.directory / f"{name}.kubeconfig"
        contents = {
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        path.write_text(json.dumps(contents))
        return str(path)

    def client(self, token):
        verify = ssl.create_default_context(cafile=self.certificate)
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=self.url, headers=headers, verify=verify, timeout=60, trust_env=False)
        return self._stack.enter_context(client)

    def start_server(self):
        options = {
            "etcd-servers": self._etcd,
            "cert-dir": "certs",
            "bind-address": HOST,
            "advertise-address": HOST,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-account-issuer": "https://kubernetes.default.svc",
            "audit-policy-file": "audit.json",
            "audit-log-path": "audit.log",
        }
        self.server = self._start("kube-apiserver", options)
        self.server.wait_until(lambda: "Serving securely" in self.server.output())
        self.api = self.client(self._token)
        self.server.wait_until(lambda: self.api.get("/readyz").is_success)

    def _start_etcd(self):
        peers = f"http://{HOST}:{free_port()}"
        options = {
            "data-dir": "etcd",
            "listen-client-urls": self._etcd,
            "advertise-client-urls": self._etcd,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        self._start("etcd", options)

    def _start(self, name, options):
        arguments = [self._programs[name], *(f"--{key}={value}" for key, value in options.items())]
        process = Process(name, arguments, self.directory / f"{name}.log", cwd=self.directory, env={})
        self._stack.callback(process.kill)
        return process

    def _write_server_files(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        rule = {"level": "Metadata", "users": [SYNC_JOB], "verbs": ["create", "update", "patch", "delete"]}
        audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseComplete"], "rules": [rule]}
        (self.directory / "accounts.key").write_bytes(key)
        (self.directory / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (self.directory / "audit.json").write_text(json.dumps(audit))

    def _install(self):
        self.kubectl("apply", "--server-side", "--kustomize", ROOT / "k8s")
        self.install_calico()
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")
        self.kubectl("api-resources")  # or kubectl keeps the list that it had before the definitions
        self.sync_token = self.kubectl("create", "token", "ctxmesh-sync", "-n", "ctxmesh").stdout.strip()
        self.sync_config = self.config("sync", self.sync_token)

    def install_calico(self):
        schema = os.environ.get("CTXMESH_TEST_CALICO_SCHEMA")
        policies = (
            Path(schema).read_text() if schema else _calico_stand_in("NetworkPolicy", "networkpolicies", "Namespaced")
        )
        self.kubectl("apply", "-f", "-", input=f"{policies}\n---\n{_calico_stand_in('Tier', 'tiers', 'Cluster')}")
        eventually(lambda: self.api.get("/apis/projectcalico.org/v3/networkpolicies").is_success)
        eventually(lambda: '"tiers"' in self.api.get("/apis/projectcalico.org/v3").text)


def _body(response):
    assert response.is_success, response.text
    return response.json()

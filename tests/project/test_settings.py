import socket
import traceback

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

from apps.devtools.stack import services
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from ctxmesh_project import environment
from tests.support.platform import cli


@pytest.mark.parametrize(
    ("hosts", "host", "port"),
    [
        ("a:5432", "a", 5432),
        ("a:1,b:2", "a,b", "1,2"),
        ("a,b:2", "a,b", ",2"),
        ("[::1]:1,[2001:db8::1]:2", "::1,2001:db8::1", "1,2"),
    ],
)
def test_a_database_url_may_list_several_hosts(hosts, host, port):
    parsed = environment.database_settings(f"postgres://ann:a,b%2Fc@{hosts}/shop?sslmode=require")
    assert (parsed["HOST"], parsed["PORT"], parsed["NAME"]) == (host, port, "shop")
    assert (parsed["USER"], parsed["PASSWORD"], parsed["OPTIONS"]) == ("ann", "a,b/c", {"sslmode": "require"})


@pytest.mark.parametrize(
    ("read", "url"),
    [
        (environment.database_settings, ""),
        (environment.database_settings, "mysql://ann:hunter2@a/shop"),
        (environment.database_settings, "postgresql://ann:hunter2/x@a/shop"),
        (environment.database_settings, "postgresql://ann:hunter2@[::1,b/shop"),
        (environment.redis_url, "redis://:hunter2/x@a"),
        (environment.redis_url, "amqp://:hunter2@a"),
        (environment.redis_url, "rediss://:hunter2@a?ssl_cert_reqs=requried"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(read, url):
    with pytest.raises(ImproperlyConfigured, match=r"CTXMESH_\w+_URL") as caught:
        read(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CTXMESH_CONCURRENCY", "hunter2"),
        ("CTXMESH_CONCURRENCY", ""),
        ("CTXMESH_DATABASE_POOL_SIZE", "0"),
        ("CTXMESH_LEASE_SECONDS", "0"),
        ("CTXMESH_SWEEP_SECONDS", "-1"),
        ("CTXMESH_APPROVAL_SECONDS", "inf"),
        ("CTXMESH_TIME_SLICE_SECONDS", "nan"),
        ("CTXMESH_DENIED_NETWORKS", "10.0.0.0/8,hunter2"),
        ("CTXMESH_KUBE_POLICIES", "hunter2"),
        ("CTXMESH_LOG_LEVEL", "hunter2"),
    ],
)
def test_a_bad_value_is_refused_by_its_variables_name_and_is_not_shown(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImproperlyConfigured, match=f"^{name} should ") as caught:
        environment.Environment.read()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_log_settings_take_any_case_and_only_they_take_empty_for_the_default(monkeypatch):
    for name, value in {"CTXMESH_LOG_LEVEL": "DEBUG", "CTXMESH_LOG_FORMAT": "", "CTXMESH_DENIED_NETWORKS": ""}.items():
        monkeypatch.setenv(name, value)
    env = environment.Environment.read()
    assert (env.CTXMESH_LOG_LEVEL, env.CTXMESH_LOG_FORMAT, env.CTXMESH_DENIED_NETWORKS) == ("debug", "json", "")


def test_a_bad_setting_is_one_line_and_exit_1():
    result = cli("check", env={"CTXMESH_OUTBOUND_PROXY": "http://ann:hunter2/x@127.0.0.1:3128"})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith("Error: CTXMESH_OUTBOUND_PROXY should look like")
    assert "hunter2" not in result.stderr


def test_serve_with_an_empty_host_listens_on_both_ip_families(platform, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    port = free_port()
    command = [*services.CTXMESH, "serve", "--host", "", "--port", str(port)]
    server = Process("The API", command, tmp_path / "serve.log", env=platform.env)
    try:
        services.wait_for_api(server, f"http://{HOST}:{port}")
        assert httpx.get(f"http://[::1]:{port}/api/health", trust_env=False).status_code == 200
    finally:
        server.kill()

"""Fixtures on real servers. pytest-django's `db` is on real PostgreSQL too, with Redis at `settings.REDIS_URL`."""

import secrets
from contextlib import ExitStack

import pytest
from django.conf import settings

from apps.devtools.stack.asgi import served
from ctxmesh.client import Client
from tests.support import environment, forking
from tests.support.agents import Agents
from tests.support.issuer import Issuer
from tests.support.local import LocalStage
from tests.support.models import Models
from tests.support.platform import Platform, create_template
from tests.support.stage import Stage
from tests.support.vendors import PRIVATE_ENV

pytest_plugins = ["tests.support.scheduling", "tests.support.services"]

PLATFORMS = pytest.StashKey[list[Platform]]()

Platform.start_process = staticmethod(forking.start)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    process = environment.POSTGRES.start(tmp_path_factory.mktemp("postgres"), durable=False)
    yield environment.POSTGRES
    process.stop()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    process = environment.REDIS.start(tmp_path_factory.mktemp("redis"))
    yield environment.REDIS
    process.stop()


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres, redis_server):
    """Start the servers. pytest-django asks for this before it makes the test database."""
    settings.DATABASE_IDLE_TRANSACTION_SECONDS = 600  # a whole test runs in one transaction


@pytest.fixture(scope="session")
def migrated_postgres(postgres, tmp_path_factory):
    create_template(postgres, tmp_path_factory.mktemp("template"))
    return postgres


@pytest.fixture(scope="session")
def issuer():
    """The OpenID Connect issuer that the shared platform trusts."""
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="session")
def platform(migrated_postgres, tmp_path_factory, issuer):
    """The platform that all tests share, with one worker. Keep to your own `namespace`, and break nothing."""
    with Platform(migrated_postgres, tmp_path_factory.mktemp("platform"), env=issuer.env | PRIVATE_ENV) as platform:
        yield platform


@pytest.fixture
def new_platform(migrated_postgres, tmp_path_factory, request):
    """A function that starts a private platform, for a test that breaks things or needs other settings."""
    with ExitStack() as stack:

        def start(workers=1, concurrency=None, env=None, postgres=migrated_postgres, route=str):
            platform = Platform(postgres, tmp_path_factory.mktemp("platform"), workers, concurrency, env, route)
            request.node.stash.setdefault(PLATFORMS, []).append(platform)
            return stack.enter_context(platform)

        yield start


@pytest.fixture
def namespace():
    return f"test-{secrets.token_hex(5)}"


@pytest.fixture
def sdk(platform, namespace):
    """The public client, as a superuser, in the test's namespace of the shared platform."""
    with Client(platform.url, platform.env["CTXMESH_TOKEN"], namespace) as client:
        yield client


@pytest.fixture
def agents():
    with Agents() as agents:
        yield agents


@pytest.fixture
def models():
    models = Models()
    with served(models.app) as models.url:
        yield models


@pytest.fixture
def stage(platform, agents, namespace):
    return Stage(platform, agents, namespace)


@pytest.fixture(params=[100, 0], ids=["inline", "by message"])
def local(request):
    """The pure engine, once with the time slice and once without."""
    return LocalStage(advances=request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        fixtures = (getattr(item, "funcargs", None) or {}).values()
        used = {
            each.platform if isinstance(each, Stage) else each
            for each in fixtures
            if isinstance(each, Platform | Stage)
        }
        report.sections += [("Platform logs", each.logs()) for each in {*used, *item.stash.get(PLATFORMS, [])}]
    return report

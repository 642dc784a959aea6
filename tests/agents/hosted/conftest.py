import pytest

from tests.support import manifests


@pytest.fixture
def host(stage, models):
    """Stores a hosted agent, whose model of the same name follows `script` unless other `providers` are given."""

    def host(name, *script, providers=None, servers=(), settings=None, on=stage, **spec):
        route = manifests.manifest("ModelRoute", name, None, {"providers": providers or [models.add(name, *script)]})
        model = {
            "routeRef": name,
            "instructions": f"You are {name}.",
            "mcpServers": list(servers),
            "settings": settings,
        }
        on.apply(route, manifests.agent(name, model=model, **spec))

    return host


@pytest.fixture
def ask(stage, host):
    """The run of one hosted agent."""

    def ask(*script, input="Hello", **spec):
        host("bot", *script, **spec)
        return stage.rest(stage.start_agent("bot", input))

    return ask

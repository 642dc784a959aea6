from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction

from apps.accounts import roles, users
from apps.accounts.models import RoleBinding
from apps.registry import catalogs, resources
from apps.registry.models import AgentRegistry
from ctxmesh.access import Party
from ctxmesh.resources import kinds
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.modelroute import ModelRouteSpec
from ctxmesh.specs.team import TeamSpec
from tests.support.manifests import agent, manifest, registry, team


def test_a_catalog_answers_for_its_namespace(apply, namespace):
    rules = [{"from": "worker", "to": ["worker"]}, {"from": "worker", "to": ["clerk"]}]
    apply(
        registry(registryId="desk", roles=["clerk"], rolePolicy=rules),
        agent("a", "http://a", allowedCallers=["b"]),
        agent("loner", registry=None),
        agent("foreign", namespace="other"),
        team("t", "a", ["loner"]),
    )
    catalog = catalogs.current(namespace)
    assert list(catalog.all(AgentSpec)) == ["a", "loner"]
    assert (catalog.members("main"), catalog.registry_of("a"), catalog.registry_of("loner")) == (["a"], "main", None)
    assert (catalog.team_supervised_by("a"), catalog.endpoint("a")) == ("t", "http://a")
    assert "not a member" in catalog.fault(TeamSpec, "t")
    assert catalog.party("a") == Party(
        id=f"{namespace}/a",
        registry=f"{namespace}/desk",
        allowed_callers=["b"],
        roles=["clerk"],
        role_policy={"worker": ["worker", "clerk"]},
    )
    assert (catalog.party("loner").registry, catalog.party("foreign")) == (None, None)


def test_a_known_revision_costs_no_query_and_an_unknown_one_costs_one(
    apply, namespace, django_assert_num_queries, monkeypatch
):
    apply(agent("a"))
    catalog = catalogs.current(namespace)
    monkeypatch.setattr(catalogs, "execute", prepared := Mock(wraps=catalogs.execute))
    with django_assert_num_queries(0):  # this counts only the ORM's
        assert (catalogs.current(namespace, catalog.revision), prepared.call_count) == (catalog, 0)
        assert (catalogs.current(namespace), prepared.call_count) == (catalog, 1)


def test_what_was_rolled_back_does_not_stay_in_the_cache(apply, namespace):
    apply(agent("a"))
    with transaction.atomic():
        apply(agent("ghost"))
        assert catalogs.current(namespace).get(AgentSpec, "ghost")
        transaction.set_rollback(True)
    apply(agent("b"))
    assert list(catalogs.current(namespace).all(AgentSpec)) == ["a", "b"]


def test_guardrails_fail_closed_until_their_policy_is_there_and_sound(apply, namespace):
    def blocks(agent_name):
        return catalogs.current(namespace).guardrails(agent_name).screen("hello", "input").blocked

    apply(agent("free"), agent("guarded", guardrailPolicyRef="p"))
    assert (blocks("free"), blocks("guarded")) == (False, True)
    for pattern, blocked in [("(", True), ("secret", False), ("hello", True)]:
        apply(manifest("GuardrailPolicy", "p", None, {"patternDenylist": [{"name": "n", "pattern": pattern}]}))
        assert blocks("guarded") == blocked


def test_an_image_agent_is_reached_where_the_mirror_says(apply, namespace):
    apply(agent("a", image="a:1"))
    assert catalogs.current(namespace).endpoint("a") is None
    resources.set_urls(namespace, {"a": "http://a.svc"})
    apply(agent("a", image="a:2"))
    assert catalogs.current(namespace).endpoint("a") == "http://a.svc"
    resources.set_urls(namespace, {"a": None})
    assert catalogs.current(namespace).endpoint("a") is None


def test_a_namespace_follows_its_oldest_tenant(apply, namespace):
    apply(agent("a"))
    assert catalogs.current(namespace).tenant is None
    apply(*(manifest("Tenant", name, None, {"namespaces": [namespace]}) for name in ("old", "new")))
    assert catalogs.current(namespace).tenant[0] == "old"
    resources.delete(None, kinds.TENANT, "", "old")
    assert catalogs.current(namespace).tenant[0] == "new"


def test_who_may_run_follows_every_route_that_changes_a_user(apply, namespace):
    def may_run(user_id):
        answer = catalogs.current(namespace).may_run(user_id)
        assert answer == (user_id in roles.Runners(namespace))
        return answer

    apply(agent("a"))
    ann = users.ensure("ann")
    for role, allowed in [("runner", True), ("viewer", False), ("editor", True), (None, False), ("runner", True)]:
        users.set_role(None, ann, namespace, role)
        assert may_run(ann.pk) == allowed
    users.set_active(None, ann, False)
    assert not may_run(ann.pk)
    User.objects.update(is_active=True)
    assert may_run(ann.pk)
    RoleBinding.objects.update(namespace="elsewhere")
    assert not may_run(ann.pk)
    root = User.objects.create_superuser("root").pk
    assert may_run(root)
    User.objects.filter(pk=root).delete()
    assert not may_run(root)


@pytest.mark.django_db(transaction=True)
def test_racing_applies_lose_nothing_and_a_reader_never_sees_half_of_one(apply, namespace):
    def write(name):
        route = manifest("ModelRoute", name, None, {"providers": [{"apiBase": "http://m", "model": "m"}]})
        try:
            apply(route, agent(name, model={"routeRef": name}), agent(name, namespace="second"))
        finally:
            connection.close()

    apply(registry())
    names = [f"a{n:02}" for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(write, name) for name in names]
        while not all(each.done() for each in writes):
            catalog = catalogs.current(namespace)
            assert catalog.all(AgentSpec).keys() == catalog.all(ModelRouteSpec).keys()
    assert [each.exception() for each in writes] == [None] * len(names)
    assert AgentRegistry.objects.get().status["members"] == catalogs.current(namespace).members("main") == names

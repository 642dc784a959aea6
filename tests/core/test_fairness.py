"""Sharing eight threads among credentials, users and namespaces."""

import threading

import pytest

from apps.core import fairness
from tests.support.waiting import eventually


class Requests:
    def __init__(self):
        self.executor, self.released = fairness.FairExecutor(8, "test"), threading.Event()
        self.blocked = []

    def send(self, credential, user, namespace, blocks=True):
        def serve():
            try:
                fairness.claim_user(user)
                fairness.claim_namespace(namespace)
            except Exception:  # as Django does around every view
                return "swallowed"
            if blocks:
                self.blocked.append(credential)
                self.released.wait(60)
            return "served"

        return self.executor.submit(serve, credential)


@pytest.fixture
def requests():
    requests = Requests()
    yield requests
    requests.released.set()


@pytest.mark.parametrize(
    ("sender", "share"),
    [(lambda n: ("token", 1, f"ns{n}"), 4), (lambda n: (n, 1, f"ns{n}"), 4), (lambda n: (n, n, "shop"), 6)],
    ids=["one token", "one user", "one namespace"],
)
def test_blocked_requests_take_only_their_share_and_each_is_served_once(requests, sender, share):
    flood = [requests.send(*sender(n)) for n in range(50)]
    eventually(lambda: len(requests.blocked) >= share)
    assert requests.send("other", 99, "calm", blocks=False).result(30) == "served"
    assert len(requests.blocked) == share
    requests.released.set()
    assert ({each.result(30) for each in flood}, len(requests.blocked)) == ({"served"}, 50)


def test_requests_that_fail_or_are_cancelled_give_their_share_back(requests):
    flood = [requests.send("token", 1, "shop") for _ in range(20)]
    eventually(lambda: len(requests.blocked) == 4)
    assert all(each.cancel() for each in flood)
    failing = [requests.executor.submit(lambda: 1 / 0, "token") for _ in range(10)]
    requests.released.set()
    assert {type(each.exception(30)) for each in failing} == {ZeroDivisionError}
    assert (requests.send("token", 1, "shop", blocks=False).result(30), len(requests.blocked)) == ("served", 4)

from hypothesis import given, settings
from hypothesis import strategies as st

from ctxmesh.access import Party, check_call

NAMES = st.sampled_from(["a", "b", "c"])
ROLES = st.sampled_from(["worker", "reviewer", "auditor", "clerk"])
PARTIES = st.builds(
    Party,
    id=NAMES.map("shop/{}".format),
    registry=st.just("shop/main"),
    role=ROLES,
    allowed_callers=st.lists(NAMES),
    roles=st.lists(ROLES),
    role_policy=st.none() | st.dictionaries(ROLES, st.lists(ROLES)),
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(PARTIES, PARTIES)
def test_the_excerpt_in_an_envelope_decides_as_the_whole_rules_do(caller, callee):
    whole, excerpt = check_call(caller, callee), check_call(caller, callee.facing(caller))
    assert (whole and whole.code) == (excerpt and excerpt.code)

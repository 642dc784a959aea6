"""Makes Hypothesis draw the same examples for everyone, whichever tests are run and in whatever order.

A fixed seed is not enough. Hypothesis also draws from the literals of every module outside site-packages that has been
imported so far, so its examples would change with the tests that were collected, and with any edit to the source.
"""

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

# No setting turns this off. tests/test_seeding.py fails if a new version of Hypothesis gets around it.
providers._get_local_constants = Constants

# No saved example is replayed, and the speed of the machine fails no test.
settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

"""Points the settings at this test process's own servers. pytest loads it before Django reads the environment.

The servers start when a test first needs them, and a developer's own CTXMESH_* settings never reach a test.
"""

import os
import secrets

from apps.devtools.stack.servers import Postgres, Redis
from tests.support.platform import unconfigured_environment

POSTGRES = Postgres()
REDIS = Redis()

for name in os.environ.keys() - unconfigured_environment().keys():
    del os.environ[name]
os.environ.update(
    CTXMESH_DATABASE_URL=POSTGRES.url(), CTXMESH_REDIS_URL=REDIS.url, CTXMESH_SECRET_KEY=secrets.token_hex()
)

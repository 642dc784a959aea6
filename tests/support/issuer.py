"""Issues a token for each line of JSON arguments that it reads. One process saves starting Django for every token."""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    import_module("ctxmesh_project.commands.server")
    issue = import_module("apps.accounts.tokens").issue
    for line in sys.stdin:
        user, options = json.loads(line)
        print(issue(user, **options), flush=True)

"""`python -m benchmarks [NAME]...` runs those benchmarks, or all of them. Give them an idle machine."""

import sys
from importlib import import_module

ALL = (
    "engine",
    "takeover",
    "timers",
    "scale",
    "bodies",
    "waiting",
    "fairness",
    "refusals",
    "hops",
    "telemetry",
    "console",
    "filters",
    "mirror",
    "changes",
)

for name in sys.argv[1:] or ALL:
    if name not in ALL:
        sys.exit(f"There is no benchmark {name!r}. Choose from {', '.join(ALL)}.")
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main()

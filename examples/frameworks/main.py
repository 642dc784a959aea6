"""Serve the three agents. Each could as well have a process, and an environment, of its own."""

import os

from concierge import concierge
from guide import guide
from planner import planner

from ctxmesh.kit import serve

serve(concierge, guide, planner, port=int(os.environ.get("PORT", "9100")))

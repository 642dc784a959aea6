"""The same workloads on ctxmesh, Temporal and LangGraph. Each node is one HTTP call to one agent, recorded durably."""

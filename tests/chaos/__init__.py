"""The fault campaign. docs/reliability.md describes it."""

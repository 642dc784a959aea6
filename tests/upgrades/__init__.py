"""Upgrades from databases that released versions wrote. `python -m tests.upgrades --help` tells how to add one."""

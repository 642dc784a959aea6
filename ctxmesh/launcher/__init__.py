"""The launcher is the process that runs beside an agent.

It has no credential, only the platform's public keys. See docs/mesh.md.
"""

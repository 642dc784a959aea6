"""This package defines the kinds of resource, parses their manifests, and validates a namespace of them.

Nothing here touches a database.
"""

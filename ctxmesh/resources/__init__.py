"""The kinds of resource, their manifests, and judging a namespace of them. Nothing here touches a database."""

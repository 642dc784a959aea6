"""The spec of every kind of resource, the catalog of a namespace, and the checks of each kind but the workflow."""

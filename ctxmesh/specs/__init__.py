"""This package holds every kind's spec, the catalog of a namespace, and the checks of each kind but the workflow."""

"""A whole platform on one machine, for `ctxmesh dev`, the demo and the tests."""

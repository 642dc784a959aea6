"""`ctxmesh demo`: an expenses office, run by small rule-based agents."""

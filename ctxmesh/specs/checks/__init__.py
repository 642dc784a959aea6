"""These checks decide whether a well-formed resource is sound in its namespace. Each kind has a module."""

"""This package is the workflow language: CEL, the compiler that checks a spec, and the interpreter that walks it."""

"""One module a command, found by its file name. Each exposes `command`; its docstring is its line in `--help`.

The modules here start without Django. Those in `server/` find it set up.
"""

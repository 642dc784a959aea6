import subprocess

from ctxmesh.cli import envfile


def test_a_shell_and_the_commands_read_any_value_as_it_was_written(tmp_path):
    settings = {"CTXMESH_OIDC_ROLES": """[\n  {"group": "*", "role": "it's $HOME #1"}\n]""", "CTXMESH_URL": "a?b=c&d"}
    envfile.write(path := tmp_path / "env", settings)
    assert envfile.read(path) == settings
    script = f'. {path}; printf %s "$CTXMESH_OIDC_ROLES$CTXMESH_URL"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == "".join(settings.values())

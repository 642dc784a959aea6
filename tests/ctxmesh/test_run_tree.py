import re

from ctxmesh.cli.terminal import runs
from ctxmesh.wire import Run
from tests.support.stage import step
from tests.support.steps import ask, parallel, signal


def test_the_tree_shows_each_body_with_what_it_waits_for(local, capsys):
    local.workflow(
        [parallel("legal", "scan", "paid"), step("legal"), step("scan", next="edit"), ask("edit"), signal("paid")]
    )
    run = local.start()
    runs.console().print(runs.tree([Run.model_validate(each) for each in (run, *local.children(run))]))
    lines = [re.sub(r" -?[\d.]+s\b", "", line).rstrip() for line in capsys.readouterr().out.splitlines()]
    assert lines == [
        "… workflow/flow waiting",
        "├── ✓ legal[0] agent/echo succeeded  {}",
        "├── ? scan[1] body requires_action  edit: Is it right?",
        "│   └── ✓ scan agent/echo succeeded  {}",
        "└── … paid[2] body waiting  Step 'paid' waits for the signal 'go'.",
    ]

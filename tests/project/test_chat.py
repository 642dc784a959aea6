"""How `ctxmesh chat` types a hosted agent's text."""

import pytest

from ctxmesh.cli.commands.chat import Line
from ctxmesh.wire import Event


@pytest.mark.parametrize(
    ("deltas", "typed", "in_the_end"),
    [
        pytest.param([(0, "He"), (2, "l")], "bot> Hel", "lo\n", id="in order"),
        pytest.param([(2, "l")], "", "bot> Hello\n", id="joined late"),
        pytest.param([(0, "H"), (3, "l")], "bot> H", "ello\n", id="one lost"),
        pytest.param([(0, "Hi"), (0, "He")], "bot> Hi\nbot> He", "llo\n", id="begun again"),
        pytest.param([(0, "\x1b[2J")], "bot> \\u001b[2J", "\nbot> Hello\n", id="not the answer"),
    ],
)
def test_the_whole_answer_is_shown_once_whatever_came_live(capsys, deltas, typed, in_the_end):
    line = Line(live=True)
    for offset, text in deltas:
        line.type_out(Event(type="delta", data={"agent": "bot", "offset": offset, "text": text}))
    assert capsys.readouterr().out == typed
    line.finish("bot> Hello")
    assert capsys.readouterr().out == in_the_end

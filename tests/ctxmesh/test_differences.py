from ctxmesh import differences
from ctxmesh.differences import Absent


def test_each_innermost_difference_is_named_by_its_path():
    before = {"same": 1, "list": [1, {"a": 1}], "flag": True, "gone": None}
    after = {"flag": 1, "list": [1, {"a": 2}, 3], "same": 1.0}
    assert [(each.where, each.before, each.after) for each in differences.between(before, after)] == [
        ("list[1].a", 1, 2),
        ("list[2]", Absent.ABSENT, 3),
        ("flag", True, 1),
        ("gone", None, Absent.ABSENT),
    ]


def test_a_diff_shows_the_changed_line_of_a_long_text_and_no_key_that_only_moved():
    before, after = {"a": 1, "text": "one\ntwo\n"}, {"text": "one\n2\n", "a": 1}
    assert [line for line in differences.unified(before, after, "old", "new") if line[0] in "+-"] == [
        "--- old",
        "+++ new",
        "-  two",
        "+  2",
    ]
    assert differences.unified(before, dict(reversed(before.items())), "old", "new") == []

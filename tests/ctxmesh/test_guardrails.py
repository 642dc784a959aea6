import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxmesh import jsontext
from ctxmesh.guardrails import Guardrails, Hit
from ctxmesh.matching import pattern_fault

PII = Guardrails.parse({"piiDetectors": {"builtIns": ["email", "phone", "creditCard"]}})


def denying(*rules):
    return Guardrails.parse({"patternDenylist": [{"name": "key", "pattern": "sk-[a-z]{4}", **each} for each in rules]})


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("to ann.o+x@mail.example.co.uk.", "to [REDACTED:email]."),
        ("é rené@exämple.fr é", "é [REDACTED:email] é"),
        ("सीता@example.com राम@उदाहरण.भारत", "[REDACTED:email] [REDACTED:email]"),
        ("สมศักดิ์@example.com jose\u0301@example.com", "[REDACTED:email] [REDACTED:email]"),
        ("علی\u200cبخش@example.com", "[REDACTED:email]"),
        ("+44\xa020\u202f7946\xa00958, (415)\xa0555\xa00134", "[REDACTED:phone], [REDACTED:phone]"),
        ("4111\xa01111\u202f1111\xa01111", "[REDACTED:creditCard]"),
        ("call (415) 555-0134 now", "call [REDACTED:phone] now"),
        ("415-555-0134 or +1 415 555 0134", "[REDACTED:phone] or [REDACTED:phone]"),
        ("+44 20 7946 0958", "[REDACTED:phone]"),
        ("4111111111111111", "[REDACTED:creditCard]"),
        ("3782-822463-10005", "[REDACTED:creditCard]"),
        ("12 4111 1111 1111 1111 123 12/30", "12 [REDACTED:creditCard] 123 12/30"),
    ],
)
def test_personal_data_is_redacted_in_place(text, redacted):
    assert PII.screen(text, "output").value == redacted


@pytest.mark.parametrize(
    "value",
    [
        "4111 1111 1111 1112",
        "2026-01-01 10:30:00",
        "10.120.200.155",
        "0.4111111111111111",
        "order 12345678",
        "@handle",
        1767225600004,
        0.4111111111111111,
        True,
        None,
    ],
)
def test_what_only_looks_personal_is_left_alone(value):
    screening = PII.screen(value, "output")
    assert (screening.value, screening.hits) == (value, [])


def test_keys_nested_strings_and_numbers_are_all_screened():
    value = {"a@x.org": [{"card": 4111111111111111}], "b@x.org": 2}
    assert PII.screen(value, "input").value == {
        "[REDACTED:email]": [{"card": "[REDACTED:creditCard]"}],
        "[REDACTED:email]#2": 2,
    }
    assert value["a@x.org"] == [{"card": 4111111111111111}]


def test_a_blocked_value_and_its_text_are_not_in_the_result():
    screening = denying({}).screen({"note": "sk-abcd"}, "input")
    assert (screening.blocked, screening.value, screening.hits) == (True, None, [Hit("key", "block")])


def test_a_redaction_cannot_hide_a_block():
    assert denying({"pattern": "sk-", "action": "redact"}, {}).screen("sk-abcd", "input").blocked


def test_audit_only_records_one_hit_and_changes_nothing():
    screening = denying({"action": "auditOnly"}).screen(["sk-abcd", "sk-efgh"], "input")
    assert (screening.value, screening.hits) == (["sk-abcd", "sk-efgh"], [Hit("key", "auditOnly")])


def test_a_rule_screens_only_its_own_stage():
    guardrails = denying({"appliesTo": "toolOutput"})
    stages = ["input", "output", "toolOutput"]
    assert [guardrails.applies_to(stage) for stage in stages] == [False, False, True]
    assert [guardrails.screen("sk-abcd", stage).blocked for stage in stages] == [False, False, True]


def test_an_unavailable_policy_blocks_everything_also_after_a_trip_through_json():
    guardrails = Guardrails.parse(json.loads(json.dumps(Guardrails(unavailable="pii").written())))
    assert guardrails.applies_to("output")
    assert guardrails.screen(None, "output").blocked


@pytest.mark.parametrize(
    ("pattern", "text", "redacted"),
    [("x*", "axb", "a[REDACTED:key]b"), (r"a\C", "aé", "[REDACTED:key]\ufffd"), ("(a+)+$", "a" * 9999 + "!", None)],
    ids=["matches nothing at all", "cuts a character", "would backtrack"],
)
def test_awkward_patterns_do_no_harm(pattern, text, redacted):
    assert denying({"pattern": pattern, "action": "redact"}).screen(text, "input").value == (redacted or text)


@pytest.mark.parametrize("pattern", ["(", "(?=a)", r"(a)\1", "(a{1000}){1000}"])
def test_what_re2_cannot_run_is_a_fault(pattern):
    assert "RE2" in pattern_fault(pattern)


ANY_TEXT = st.text(st.characters() | st.sampled_from("\0\ud800\udfff"), max_size=20)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(ANY_TEXT, ANY_TEXT)
def test_a_secret_is_cut_out_of_any_text_and_the_rest_is_kept(before, after):
    screened = denying({"action": "redact"}).screen(f"{before}sk-abcd{after}", "input").value
    assert jsontext.dumps(screened) == jsontext.dumps(f"{before}[REDACTED:key]{after}")


@pytest.mark.parametrize("levels", [1, 2, 3])
@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("1 Main St\n415-555-0134\n", "1 Main St\n[REDACTED:phone]\n"),
        ('😀 "rené@exämple.fr" \\', '😀 "[REDACTED:email]" \\'),
        ("é\t4111 1111 1111 1111", "é\t[REDACTED:creditCard]"),
    ],
)
def test_personal_data_is_found_in_json_text_that_escapes_it(text, redacted, levels):
    for _ in range(levels):
        text, redacted = json.dumps({"note": text}), json.dumps({"note": redacted})
    assert PII.screen(f"Found: {text}", "toolOutput").value == f"Found: {redacted}"


def test_a_pattern_blocks_what_is_written_with_escapes():
    assert denying({}).screen('{"key": "\\u0073k-abcd"}', "toolOutput").blocked


def test_a_pattern_still_finds_a_backslash():
    assert denying({"pattern": r"C:\\temp"}).screen("in C:\\temp", "output").blocked


@given(st.text('\n\t"\\é😀 an'), st.text('\n\t"\\😀 '))
def test_json_text_is_still_json_after_a_redaction(before, after):
    screened = PII.screen(json.dumps([f"{before}ann@example.org{after}"]), "toolOutput").value
    assert "example" not in json.loads(screened)[0]

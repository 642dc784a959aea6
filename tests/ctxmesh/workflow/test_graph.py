import re

from ctxmesh.cli.terminal import mermaid
from ctxmesh.specs.team import TeamSpec
from ctxmesh.workflow.graph import edges
from tests.support import steps
from tests.support.compiling import spec, step

EVERY_CONSTRUCT = spec(
    step("sort", branches=[{"when": "input.n > 1", "to": "fan"}], default="again", onError="end"),
    step("fan", map={"over": "input.rows", "as": "row", "do": "body", "join": "end"}),
    step("again", loop={"until": "true", "maxIterations": 2, "do": "body"}),
    step("body", workflowRef="child"),
    step("end", approval=True),
)


def test_edges_come_in_the_order_written():
    assert [(edge.source, edge.kind, edge.target) for edge in edges(EVERY_CONSTRUCT)] == [
        ("sort", "branch", "fan"),
        ("sort", "default", "again"),
        ("sort", "catch", "end"),
        ("fan", "body", "body"),
        ("fan", "join", "end"),
        ("again", "body", "body"),
    ]


def test_mermaid_draws_each_construct():
    assert [line.strip() for line in mermaid.workflow(EVERY_CONSTRUCT).splitlines()] == [
        "flowchart TD",
        's0["sort<br>worker"]',
        's1{{"fan<br>map"}}',
        's2{{"again<br>loop"}}',
        's3[["body<br>workflow child"]]',
        's4["end<br>worker<br>needs approval"]',
        'start(("start")) --> s0',
        's0 -->|"input.n #62; 1"| s1',
        's0 -->|"default"| s2',
        's0 -.->|"on error"| s4',
        's1 ==>|"each row of input.rows"| s3',
        's1 -->|"join"| s4',
        's2 ==>|"until true"| s3',
    ]


def test_mermaid_tells_a_teams_transfers_from_its_delegations():
    roster = [
        {"name": "billing", "agentRef": "billing-agent", "transferTo": ["desk", "gone"]},
        {"name": "refund", "workflowRef": "refund-flow"},
    ]
    team = TeamSpec.parse({"registryRef": "main", "supervisor": {"agentRef": "desk"}, "roster": roster})
    assert [line.strip() for line in mermaid.team(team).splitlines()] == [
        "flowchart TD",
        's0["desk<br>supervisor"]',
        's1["billing<br>billing-agent"]',
        's2[["refund<br>workflow refund-flow"]]',
        "s0 -->|delegates| s1",
        "s0 -->|delegates| s2",
        "s1 -.->|transfers| s0",
        's3>"gone<br>not in the team"]',
        "s1 -.->|transfers| s3",
    ]


def test_users_text_stays_inside_its_label():
    hostile = '"]|\nclick s0 <b>`x`%%{init}\x1b direction LR'
    lines = mermaid.workflow(spec(step("a", branches=[{"when": hostile, "to": hostile}]))).splitlines()
    label = r"(?:[\w ]|#\d+;)+"
    assert re.fullmatch(rf'    s1>"{label}<br>no such step"\]', lines[3])
    assert re.fullmatch(rf'    s0 -->\|"{label}"\| s1', lines[4])
    assert "direction LR" not in lines[4]


NESTED = spec(
    step("fan", map={"over": "input.rows", "do": "both", "completion": "settled"}),
    steps.parallel("legal", "scan", name="both", join="edit"),
    step("legal"),
    step("scan", next="triage"),
    steps.decision("triage", "true", "nap"),
    steps.wait("nap", {"seconds": 1_000_000}),
    steps.ask("edit", next="paid"),
    steps.signal("paid", "payment", next="total"),
    steps.value("total", "1"),
)


def test_mermaid_puts_a_box_around_each_body_of_several_steps():
    lines = [line.strip() for line in mermaid.workflow(NESTED).splitlines()]
    assert lines[1:10] == [
        's0{{"fan<br>map, settled"}}',
        's1{{"both<br>parallel"}}',
        's2["legal<br>worker"]',
        's3["scan<br>worker"]',
        's4{"triage<br>decision"}',
        's5(["nap<br>wait 1,000,000 s"])',
        's6[/"edit<br>ask#58; Is it right?"\\]',
        's7(["paid<br>wait for payment"])',
        's8[/"total<br>value"/]',
    ]
    assert " ".join(lines[10:22]) == 'subgraph s1_body [" "] s1 s2 subgraph s3_body [" "] s3 s4 s5 end s6 s7 s8 end'

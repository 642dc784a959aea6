import json
from itertools import combinations, product
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from apps.console.drawing.graphs import workflow
from apps.console.drawing.layout import Link, arrange
from ctxmesh.cli.terminal import mermaid
from ctxmesh.specs.workflow import MAX_STEPS, WorkflowSpec
from ctxmesh.workflow.bodies import Layout
from tests.chaos import generator

BOX = (100, 40)


@st.composite
def graphs(draw):
    names = [str(n) for n in range(draw(st.integers(1, 9)))]
    name = st.sampled_from(names)
    links = draw(st.lists(st.builds(Link, name, name, st.sampled_from([(0, 0), (140, 18)])), max_size=16))
    return dict.fromkeys(names, BOX), links


@settings(derandomize=True, deadline=None, max_examples=200)
@given(graphs())
def test_nothing_overlaps_or_leaves_the_picture_and_each_link_joins_its_boxes(graph):
    boxes, links = graph
    layout = arrange(boxes, links)
    routes = list(zip(links, layout.routes, strict=True))
    placed = [(centre, BOX) for centre in layout.centres.values()]
    placed += [(route.label, link.label) for link, route in routes if link.label[0]]
    for (a, a_size), (b, b_size) in combinations(placed, 2):
        assert any(abs(a[axis] - b[axis]) >= (a_size[axis] + b_size[axis]) / 2 for axis in (0, 1))
    for (centre, size), axis in product(placed, (0, 1)):
        assert size[axis] / 2 <= centre[axis] <= layout.size[axis] - size[axis] / 2
    for link, route in routes:
        for name, (x, y) in ((link.source, route.points[0]), (link.target, route.points[-1])):
            assert abs(x - layout.centres[name][0]) < BOX[0] / 2
            assert abs(y - layout.centres[name][1]) == BOX[1] / 2


def test_a_chain_runs_downwards_even_with_a_way_back():
    layout = arrange(dict.fromkeys("abc", BOX), [Link("b", "c"), Link("c", "a"), Link("a", "b")])
    assert sorted("abc", key=lambda name: layout.centres[name][1]) == ["a", "b", "c"]


def test_links_that_need_not_cross_do_not():
    links = [Link(*pair) for pair in ("ta", "tp", "ap", "ah")]
    layout = arrange(dict.fromkeys("taph", BOX), links)
    x, bypass = {name: centre[0] for name, centre in layout.centres.items()}, layout.routes[1].points[1][0]
    assert (bypass > x["a"]) == (x["p"] > x["h"])


def test_the_densest_workflow_is_drawn_with_straight_links():
    names = [str(n) for n in range(128)]
    links = [Link(a, b, (60, 18)) for a, b in combinations(names, 2) if int(b) - int(a) <= 64]
    assert {len(route.points) for route in arrange(dict.fromkeys(names, BOX), links).routes} == {2}


def is_within(inner, outer):
    return all(
        outer_start <= start and start + length <= outer_start + outer_length + 1
        for start, length, outer_start, outer_length in (
            (inner.x, inner.width, outer.x, outer.width),
            (inner.y, inner.height, outer.y, outer.height),
        )
    )


def test_each_step_is_drawn_once_inside_the_box_of_its_body():
    for written in generator.workflows(Random(1), 30).values():
        spec = WorkflowSpec.parse({"registryRef": "main", **json.loads(json.dumps(written))})
        layers, homes = workflow(spec).layers, Layout(spec).home
        boxes = {node.name: box for layer in layers for node, box, _ in layer.nodes}
        assert sorted(node.name for layer in layers for node, _, _ in layer.nodes) == sorted(spec.by_name)
        for layer in layers[1:]:
            assert all(is_within(box, layer.ground) for _, box, _ in layer.nodes)
            if owner := getattr(homes.get(layer.nodes[0][0].name), "owner", None):
                assert is_within(layer.ground, boxes[owner.name])


def test_a_spec_whose_edges_lead_anywhere_is_still_drawn():
    dice, names = Random(2), [*"abcdefg", "missing"]
    for _ in range(200):
        forms = [
            lambda: {"agentRef": "worker", "next": dice.choice(["", *names])},
            lambda: {"map": {"over": "[]", "do": dice.choice(["", *names]), "join": dice.choice(["", *names])}},
            lambda: {"parallel": {"do": dice.choices(["", *names], k=3)}},
            lambda: {"wait": {}},
        ]
        steps = [{"name": name, **dice.choice(forms)()} for name in [*names[:-1], "a"]]
        spec = WorkflowSpec.parse({"registryRef": "main", "steps": steps})
        drawn = [node.name for layer in workflow(spec).layers for node, _, _ in layer.nodes]
        assert set(spec.by_name) <= set(drawn)
        assert all(mermaid.workflow(spec).count(f'"{name}<br>') == 1 for name in spec.by_name)


def test_bodies_nested_as_deep_as_a_spec_allows_are_drawn():
    steps = [{"name": f"s{n}", "parallel": {"do": [f"s{n + 1}"] * 2}} for n in range(MAX_STEPS)]
    assert len(workflow(WorkflowSpec.parse({"registryRef": "main", "steps": steps})).layers) == 1 + 2 * MAX_STEPS

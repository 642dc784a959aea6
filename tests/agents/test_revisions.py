from tests.support import manifests
from tests.support.teams import hand_off


def test_a_paused_run_finishes_on_its_revision_although_the_history_has_moved_past_it(stage, sdk):
    def blue(call):
        return {"output": "blue"} if "toolResults" in call.body else {"toolCalls": [{"id": "1", **hand_off("x")}]}

    def revisions():
        return [each.revision for each in sdk.revisions("agentdeployments", "bot")]

    stage.agent("bot", blue, runtime={"toolPolicy": {"requireApproval": ["handoff_to"]}})
    paused, green = stage.rest(stage.start_agent("bot")), stage.agents.add("green", lambda call: {"output": "green"})
    stage.apply(manifests.agent("bot", green))
    stage.platform.sql(  # as if there had been hundreds of edits since
        "UPDATE registry_revision SET number = 500 WHERE namespace = %s AND name = 'bot' AND number = 2",
        [stage.namespace],
    )
    stage.apply(manifests.agent("bot", green, description="Edited."))
    assert revisions() == [501, 500, 1]

    stage.decide(paused)
    runs = stage.rest(paused), stage.rest(stage.start_agent("bot"))
    assert [(run["output"], run["agentRevision"]) for run in runs] == [("blue", 1), ("green", 501)]
    stage.apply(manifests.agent("bot", green))
    assert revisions() == [502, 501, 500]

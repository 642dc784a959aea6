"""Replaying what ran on a `LocalStage`."""

from uuid import UUID

from ctxmesh.engine.workflows.outputs import Outputs
from ctxmesh.replay import recordings
from ctxmesh.replay.report import Replayer
from ctxmesh.resources.manifests import parse
from ctxmesh.wire import Recording


def recording_of(local, run):
    store, top = local.store, local.store.runs[UUID(run["id"])]
    fan_out = None if "budget" in top.context else recordings.fan_out_of(store.runs[id].context for id in top.lineage)
    pin, tree, events = local.engine.env.pin(top.pin_id), local.runtime.tree(top.id), local.runtime.events(top.id)
    assert recordings.is_whole(tree, events)
    recorded = recordings.record(
        tree, events, pin, fan_out, lambda run, name: store.load_payload(run.id, name), Outputs(store).read
    )
    return Recording.model_validate({**recorded, "specs": pin.written})


def replayer(local, *changed):
    return Replayer(local.namespace, local.runtime.manifests, map(parse, changed))

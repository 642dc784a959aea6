"""Short ways to write the steps that call no agent, and to see what a run is asking."""


def value(name, computed, **fields):
    return {"name": name, "value": computed, **fields}


def parallel(*do, name="all", **fields):
    return {"name": name, "parallel": {"do": list(do), **fields}}


def loop(do, until="false", times=3, name="again", **fields):
    return {"name": name, "loop": {"do": do, "until": until, "maxIterations": times, **fields}}


def decision(name, when, to, **fields):
    return {"name": name, "branches": [{"when": when, "to": to}], **fields}


def wait(name, wait, **fields):
    return {"name": name, "wait": wait, **fields}


def signal(name, signal="go", **fields):
    return wait(name, {"signal": signal}, **{"outputSchema": {}, **fields})


def ask(name, by=None, **fields):
    return {"name": name, "ask": {"prompt": "Is it right?", "by": by}, "outputSchema": {}, **fields}


def asking(stage, run):
    """Return those of the run and its descendants that need a person."""
    return [each for each in (stage.get(run), *stage.children(run)) if each["requiresAction"]]

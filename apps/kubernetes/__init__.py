"""This app mirrors the resources into a Kubernetes cluster, and back.

`crds`, `copies`, `policies` and `workloads` say what the cluster should hold, and touch nothing. `passes` makes it so
for one namespace, through `imports`, `membership` and `writer`. `job` and `watching` choose when, and `identity` keeps
all of them from the wrong cluster.
"""

apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: reviewers}
spec:
  memberSelector: {matchLabels: {registry: reviewers}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: lawyer, labels: {registry: reviewers}}
spec: {endpoint: "http://127.0.0.1:9000/lawyer"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: scanner, labels: {registry: reviewers}}
spec: {endpoint: "http://127.0.0.1:9000/scanner"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: stylist, labels: {registry: reviewers}}
spec: {endpoint: "http://127.0.0.1:9000/stylist"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: writer, labels: {registry: reviewers}}
spec: {endpoint: "http://127.0.0.1:9000/writer"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: critic, labels: {registry: reviewers}}
spec: {endpoint: "http://127.0.0.1:9000/critic"}

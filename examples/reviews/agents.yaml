apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: shop}
spec:
  memberSelector: {matchLabels: {registry: shop}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: reader, labels: {registry: shop}}
spec:
  endpoint: http://127.0.0.1:9000/reader
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: thanker, labels: {registry: shop}}
spec:
  endpoint: http://127.0.0.1:9000/thanker
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: refunder, labels: {registry: shop}}
spec:
  endpoint: http://127.0.0.1:9000/refunder

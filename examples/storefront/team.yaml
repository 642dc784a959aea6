apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: desk, namespace: storefront}
spec:
  memberSelector: {matchLabels: {registry: desk}}
  webhooks:
    - {url: "http://127.0.0.1:9100/hooks", secretRef: webhook}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: greeter, namespace: storefront, labels: {registry: desk}}
spec:
  endpoint: http://127.0.0.1:9000/greeter
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: returns, namespace: storefront, labels: {registry: desk}}
spec:
  endpoint: http://127.0.0.1:9000/returns
  runtime:
    toolPolicy: {requireApproval: [delegate_to]}  # with no `by`, this takes an editor
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: cashier, namespace: storefront, labels: {registry: desk}}
spec:
  endpoint: http://127.0.0.1:9000/cashier
  directInvoke: false  # so the approval is the only way to it
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentTeam
metadata: {name: support, namespace: storefront}
spec:
  guests: true
  registryRef: desk
  supervisor: {agentRef: greeter, delegateTo: [], transferTo: [returns]}
  roster:
    - {name: returns, agentRef: returns, description: Takes requests for refunds, delegateTo: [cashier]}
    - {name: cashier, agentRef: cashier, description: Pays a refund}

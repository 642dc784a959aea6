apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: frameworks}
spec:
  memberSelector: {matchLabels: {registry: frameworks}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: pydantic-concierge, labels: {registry: frameworks}}
spec: {role: orchestrator, endpoint: "http://127.0.0.1:9100/concierge"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: langgraph-guide, labels: {registry: frameworks}}
spec: {endpoint: "http://127.0.0.1:9100/guide"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: openai-planner, labels: {registry: frameworks}}
spec: {endpoint: "http://127.0.0.1:9100/planner"}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentTeam
metadata: {name: three-frameworks}
spec:
  registryRef: frameworks
  supervisor: {agentRef: pydantic-concierge, delegateTo: [guide], transferTo: [planner]}
  roster:
    - {name: guide, agentRef: langgraph-guide, description: Knows places and their seasons}
    - {name: planner, agentRef: openai-planner, description: Plans whole trips}
  spawnBudget: {maxTokens: 100000}

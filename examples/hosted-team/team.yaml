# A team with no code of its own. It runs as it is, on a mock that repeats what you say:
#
#   ctxmesh apply -f examples/hosted-team
#   ctxmesh chat team/travel-desk
#
# For a real model, which delegates and hands off, change the ModelRoute's one provider to a line such as:
#
#   - {provider: anthropic, model: claude-sonnet-5-5, secretRef: model-key}
#   - {provider: openai, model: gpt-5.4-mini, secretRef: model-key}
#   - {apiBase: "http://127.0.0.1:8081/v1", model: local}
#
# A secretRef names the file with the key. With `ctxmesh dev`, this one is .ctxmesh/secrets/default/model-key.
apiVersion: agents.ctxmesh.ai/v1beta1
kind: ModelRoute
metadata: {name: default}
spec:
  providers:
    - {provider: mock}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentRegistry
metadata: {name: travel}
spec:
  memberSelector: {matchLabels: {registry: travel}}
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: concierge, labels: {registry: travel}}
spec:
  role: orchestrator
  model:
    routeRef: default
    instructions: >-
      You greet travellers. For a question about a place, ask the guide and pass on what it says.
      When someone wants a trip planned, hand the conversation to the planner.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: guide, labels: {registry: travel}}
spec:
  model:
    routeRef: default
    instructions: You answer one question about a place, in at most three sentences.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentDeployment
metadata: {name: planner, labels: {registry: travel}}
spec:
  model:
    routeRef: default
    instructions: You plan a trip with the traveller, day by day. Ask the guide when you need facts about a place.
---
apiVersion: agents.ctxmesh.ai/v1beta1
kind: AgentTeam
metadata: {name: travel-desk}
spec:
  registryRef: travel
  supervisor: {agentRef: concierge, delegateTo: [guide], transferTo: [planner]}
  roster:
    - {name: guide, agentRef: guide, description: "Knows places, their sights and their seasons"}
    - {name: planner, agentRef: planner, description: Plans whole trips, delegateTo: [guide]}

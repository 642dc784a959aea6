# The sync job is the only part of the platform that talks to Kubernetes. It can read no Secret and no Pod, and
# sync-admission.yaml narrows what it may write.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ctxmesh-sync, namespace: ctxmesh}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ctxmesh-sync}
rules:
  - apiGroups: [agents.ctxmesh.ai]
    resources: [agentdeployments, agentregistries, agentteams, guardrailpolicies, modelroutes, workflows]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [agents.ctxmesh.ai]
    resources:
      - agentdeployments/status
      - agentregistries/status
      - agentteams/status
      - guardrailpolicies/status
      - modelroutes/status
      - workflows/status
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [projectcalico.org]
    resources: [networkpolicies, tier.networkpolicies]  # Calico's own API server asks for the second
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces]  # to tell that one was deleted, or created anew
    verbs: [get]
---
# To confine the job to some namespaces, replace this binding with a RoleBinding in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ctxmesh-sync}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctxmesh-sync}
subjects:
  - {kind: ServiceAccount, name: ctxmesh-sync, namespace: ctxmesh}
---
# What is in no namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ctxmesh-sync-cluster}
rules:
  - apiGroups: [agents.ctxmesh.ai]
    resources: [tenants]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [agents.ctxmesh.ai]
    resources: [tenants/status]
    verbs: [patch]
  - apiGroups: [projectcalico.org]
    resources: [tiers]
    resourceNames: [default, ctxmesh-agents]
    verbs: [get]
  - apiGroups: [projectcalico.org]
    resources: [tiers]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]  # its uid identifies the cluster
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]  # to tell that one was installed anew
    resourceNames:
      - agentdeployments.agents.ctxmesh.ai
      - agentregistries.agents.ctxmesh.ai
      - agentteams.agents.ctxmesh.ai
      - guardrailpolicies.agents.ctxmesh.ai
      - modelroutes.agents.ctxmesh.ai
      - tenants.agents.ctxmesh.ai
      - workflows.agents.ctxmesh.ai
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ctxmesh-sync-cluster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ctxmesh-sync-cluster}
subjects:
  - {kind: ServiceAccount, name: ctxmesh-sync, namespace: ctxmesh}

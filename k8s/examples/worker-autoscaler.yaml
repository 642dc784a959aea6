# Scales the workers on the queue. It needs the API's /metrics in Prometheus, and an adapter that serves the two gauges
# as external metrics. Every API pod reports the whole fleet's figures, so scrape with `honorLabels: true` and query:
#   sum(max by (namespace) (ctxmesh_queue_depth))
#   max(ctxmesh_queue_oldest_seconds)
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: ctxmesh-worker, namespace: ctxmesh}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ctxmesh-worker}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric: {name: ctxmesh_queue_depth}
        target: {type: AverageValue, averageValue: "100"}
    - type: External
      external:
        metric: {name: ctxmesh_queue_oldest_seconds}
        target: {type: Value, value: "10"}
  behavior:
    scaleDown:  # an empty queue does not mean idle workers, so they go one at a time
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

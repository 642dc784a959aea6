# Agents' network policies admit the workers and the API by these two labels, in this namespace only.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ctxmesh-worker
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}
      terminationGracePeriodSeconds: 40  # CTXMESH_GRACE_SECONDS (25) for calls in flight, and time to hand back the rest
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      initContainers:
        - name: schema  # fails, and is started again, until the migration job has run
          args: [migrate, --check]
          image: ctxmesh:0.1.0
          envFrom:
            - configMapRef: {name: ctxmesh}
            - secretRef: {name: ctxmesh}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
      containers:
        - name: worker
          args: [worker, --health-port, "8001"]
          image: ctxmesh:0.1.0
          envFrom:
            - configMapRef: {name: ctxmesh}
            - secretRef: {name: ctxmesh}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 2Gi}
          ports:
            - {name: health, containerPort: 8001}
          startupProbe:
            tcpSocket: {port: health}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:  # five minutes, because a worker waits out a restart of PostgreSQL or Redis by itself
            httpGet: {path: /, port: health}
            timeoutSeconds: 3
            failureThreshold: 30
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ctxmesh-worker
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: worker}

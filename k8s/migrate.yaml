apiVersion: batch/v1
kind: Job
metadata:
  name: ctxmesh-migrate
  namespace: ctxmesh
  labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: migrate}
spec:
  backoffLimit: 10
  ttlSecondsAfterFinished: 60  # a Job cannot be changed, so it makes way for the next version's
  template:
    metadata:
      labels: {app.kubernetes.io/name: ctxmesh, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: migrate
          args: [migrate]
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

apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: dronekeeper, namespace: slurm}
spec:
  accessModes: [ReadWriteOnce] # block storage: SQLite cannot be on NFS
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dronekeeper, namespace: slurm}
spec:
  replicas: 1 # more need a postgres:// registry
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: dronekeeper}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dronekeeper}
    spec:
      serviceAccountName: dronekeeper
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dronekeeper
          image: dronekeeper # built from the Containerfile; kustomization.yaml says where you keep it
          args: [run]
          ports:
            - {name: http, containerPort: 9615}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dronekeeper, readOnly: true}
            - {name: state, mountPath: /var/lib/dronekeeper}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: dronekeeper}
              - secret: {name: dronekeeper-api, items: [{key: token, path: secrets/token}]}
        - {name: state, persistentVolumeClaim: {claimName: dronekeeper}}

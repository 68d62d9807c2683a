# For the Prometheus operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: dronekeeper, namespace: slurm}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: dronekeeper}}
  podMetricsEndpoints:
    - {port: http, path: /metrics}

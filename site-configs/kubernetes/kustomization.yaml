# kubectl apply -k site-configs/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: slurm
resources: [rbac.yaml, slinky-guard.yaml, deployment.yaml, pod-monitor.yaml]
configMapGenerator:
  - {name: dronekeeper, files: [dronekeeper.yaml]}
images:
  - {name: dronekeeper, newName: registry.example.org/dronekeeper, newTag: 0.1.0}

# All that dronekeeper needs, in the one namespace. Drop the rules of what you do not use.
apiVersion: v1
kind: ServiceAccount
metadata: {name: dronekeeper, namespace: slurm}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: dronekeeper, namespace: slurm}
rules:
  # The kubernetes site.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, get, create, delete]
  # The slinky site. It can set the count of these NodeSets, and nothing else of them.
  - apiGroups: [slinky.slurm.net]
    resources: [nodesets]
    resourceNames: [slurm-worker-debug, slurm-worker-hpc]
    verbs: [get]
  - apiGroups: [slinky.slurm.net]
    resources: [nodesets/scale]
    resourceNames: [slurm-worker-debug, slurm-worker-hpc]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  # The pod executor, in the controller's pod alone.
  - apiGroups: [""]
    resources: [pods/exec]
    resourceNames: [slurm-controller-0]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: dronekeeper, namespace: slurm}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dronekeeper}
subjects:
  - {kind: ServiceAccount, name: dronekeeper, namespace: slurm}

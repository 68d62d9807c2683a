# Keeps Slinky's operator from removing a pod that dronekeeper has not chosen. Without a connection
# to Slurm, the operator removes a pod whatever runs on it. Needs Kubernetes 1.30.
#
# Name the NodeSets that dronekeeper scales in both policies. Delete this to hand them back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: dronekeeper-count}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [slinky.slurm.net]
        apiVersions: ["*"]
        resources: [nodesets, nodesets/scale]
        resourceNames: [slurm-worker-debug, slurm-worker-hpc]
        operations: [UPDATE]
  validations:
    # A count of zero is left out of a scale. This guards against mistakes, and RBAC against the rest.
    - expression: >-
        object.spec.?replicas.orValue(0) >= oldObject.spec.?replicas.orValue(0)
        || request.options.?fieldManager.orValue("") == "dronekeeper"
      message: >-
        a lower count could end jobs; keep `replicas` as it is, or use `dronekeeper drain` or `wind-down`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: dronekeeper-count}
spec:
  policyName: dronekeeper-count
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: slurm}}}
---
# The operator takes a pod that is not ready before any that we have marked, and a busy pod can
# fail its probe just after the count has been lowered.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: dronekeeper-pods}
spec:
  paramKind: {apiVersion: slinky.slurm.net/v1beta1, kind: NodeSet} # v1alpha1 up to Slinky 0.4
  # Otherwise no pod could be deleted while that kind is not served.
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: slurm}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
  matchConditions:
    - name: is-ours
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.kind == "NodeSet" && owner.name in ["slurm-worker-debug", "slurm-worker-hpc"])
    - name: runs
      expression: >-
        oldObject.status.?phase.orValue("") == "Running" && !has(oldObject.metadata.deletionTimestamp)
    - name: is-not-chosen
      expression: >-
        !(oldObject.metadata.?annotations[?"nodeset.slinky.slurm.net/pod-deletion-cost"].orValue("")
          in ["-2147483648", "-2147483647"])
  validations:
    - expression: >-
        !oldObject.metadata.ownerReferences.exists(owner, owner.uid == params.metadata.uid)
        || params.spec.?replicas.orValue(1) >= params.?status.?replicas.orValue(0)
      message: its NodeSet is shrinking, and dronekeeper has chosen other pods to go
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: dronekeeper-pods}
spec:
  policyName: dronekeeper-pods
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]

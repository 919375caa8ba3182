apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: policysched
  labels:
    app.kubernetes.io/name: policysched
spec:
  # A fault here must leave a pod with the default scheduler, and never refuse it.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    # The scheduler cannot start without the cluster's network and DNS.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # The API server has filled in the default before admission.
    - name: asks-for-the-default-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    # This spares mirror pods too, which always name their node.
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
    # A new node must get its network and drivers even while the scheduler is down.
    - name: is-not-of-a-daemonset
      expression: '!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "DaemonSet")'
    - name: is-not-the-scheduler-itself
      expression: >-
        request.namespace != "policysched" ||
        object.spec.?serviceAccountName.orValue("") != "policysched"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "replace", path: "/spec/schedulerName", value: "policysched"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: policysched-labelled
  labels:
    app.kubernetes.io/name: policysched
spec:
  policyName: policysched
  matchResources:
    namespaceSelector:
      matchLabels:
        policysched.io/scheduler-name: policysched

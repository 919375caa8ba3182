apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: policysched-unlabelled
  labels:
    app.kubernetes.io/name: policysched
spec:
  policyName: policysched
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: policysched.io/scheduler-name, operator: DoesNotExist}

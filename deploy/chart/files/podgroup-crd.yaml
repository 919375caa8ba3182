# x-k8s.io is not a protected API group, so this needs no api-approved annotation.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            The size of a gang. Its members are the pods in this namespace whose label
            scheduling.x-k8s.io/pod-group holds this object's name.
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember:
                  description: No member is bound until this many exist and fit at once.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: Accepted and ignored. policysched fits the members' own requests.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                scheduleTimeoutSeconds:
                  description: Accepted and ignored. policysched keeps trying.
                  type: integer
                  format: int32
            status:
              description: Kept for the controllers that write it. policysched does not.
              type: object
              x-kubernetes-preserve-unknown-fields: true

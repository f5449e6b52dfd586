# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagecachepolicies.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodeimage.dev
  names:
    kind: ImageCachePolicy
    listKind: ImageCachePolicyList
    plural: imagecachepolicies
    singular: imagecachepolicy
    shortNames:
      - icp
    categories:
      - nodeimage-all
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Namespaces
          type: string
          jsonPath: .spec.namespaces
          description: The namespaces that it is for. Unset, it is for all, under the policies that name a namespace.
        - name: Bytes
          type: string
          jsonPath: .spec.maxBytesPerNode
          description: The compressed size of all of a namespace's images on one node. Defaults to 30Gi.
        - name: Entries
          type: integer
          jsonPath: .spec.maxEntriesPerNode
          description: The images that a namespace's caches ask of one node, together. Defaults to 64.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
      schema:
        openAPIV3Schema:
          type: object
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                namespaces:
                  description: The namespaces that it is for. Unset, it is for all, under the policies that name a namespace.
                  maxItems: 1024
                  type: array
                  items:
                    type: string
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                maxBytesPerNode:
                  description: The compressed size of all of a namespace's images on one node. Defaults to 30Gi.
                  anyOf:
                    - type: integer
                    - type: string
                  x-kubernetes-int-or-string: true
                  maxLength: 20
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,15}([.][0-9]+)?([kMGT]|[KMGT]i)?$')"
                      message: must be a size such as 500Mi or 30Gi
                maxEntriesPerNode:
                  description: The images that a namespace's caches ask of one node, together. Defaults to 64.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                maxCachesPerNode:
                  description: A namespace's caches that choose one node. Defaults to 16.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                nodeSelector:
                  description: The nodes that a namespace may use. Unset, all but virtual nodes and those tainted as control plane.
                  type: object
                  properties:
                    matchLabels:
                      description: Labels that must all be present, with these values.
                      type: object
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                      maxProperties: 64
                    matchExpressions:
                      description: Requirements that must all hold.
                      maxItems: 64
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                            maxLength: 317
                            pattern: ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?\/)?[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$
                            description: The label's key.
                          operator:
                            type: string
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            description: How the label relates to the values.
                          values:
                            description: The values, for In and NotIn.
                            maxItems: 1024
                            type: array
                            items:
                              type: string
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                        required:
                          - key
                          - operator
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                  x-kubernetes-map-type: atomic
                maxPriority:
                  description: The highest priority of a cache. Defaults to 0.
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  format: int32
                allowPin:
                  description: Whether a cache may set pin. Defaults to false.
                  type: boolean
                allowHoldNewNodes:
                  description: Whether a cache may set holdNewNodes. Defaults to false.
                  type: boolean
                allowAnyPod:
                  description: "Whether a cache may set access: AnyPod. Defaults to false."
                  type: boolean
              description: The namespaces, and their limits.
          required:
            - spec
          description: An ImageCachePolicy sets what the NamespacedImageCaches of each namespace may ask for.

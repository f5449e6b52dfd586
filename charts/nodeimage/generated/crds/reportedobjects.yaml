# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reportedobjects.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodeimage.dev
  names:
    kind: ReportedObject
    listKind: ReportedObjectList
    plural: reportedobjects
    singular: reportedobject
    shortNames:
      - robj
    categories:
      - nodeimage-all
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Kind
          type: string
          jsonPath: .spec.kind
          description: The original's kind.
        - name: Edge-Namespace
          type: string
          jsonPath: .spec.namespace
          description: The original's namespace.
        - name: Edge-Name
          type: string
          jsonPath: .spec.name
          description: The original's name.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Trimmed
          type: boolean
          jsonPath: .spec.trimmed
          description: Fields were left out.
          priority: 1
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
                kind:
                  type: string
                  maxLength: 63
                  description: The original's kind.
                namespace:
                  description: The original's namespace.
                  type: string
                  maxLength: 63
                name:
                  type: string
                  maxLength: 1024
                  description: The original's name.
                trimmed:
                  description: The original was too large, and fields were left out.
                  type: boolean
                object:
                  type: string
                  maxLength: 65536
                  x-kubernetes-validations:
                    - rule: size(bytes(self)) <= 65536
                      message: at most 65536 bytes
                  description: The original as JSON, without literal env values, managedFields and annotations that hold a document.
              required:
                - kind
                - name
                - object
              description: The copy.
          required:
            - spec
          description: A ReportedObject is a hub's copy of one object of an edge cluster. Nothing acts on it, so it has no status.

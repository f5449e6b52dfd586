# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imageevictions.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
spec:
  group: nodeimage.dev
  names:
    kind: ImageEviction
    listKind: ImageEvictionList
    plural: imageevictions
    singular: imageeviction
    shortNames:
      - iev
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
        - name: Node
          type: string
          jsonPath: .spec.nodeName
          description: The node.
        - name: Image
          type: string
          jsonPath: .spec.image
          description: The image.
        - name: Outcome
          type: string
          jsonPath: .status.outcome
          description: What the node did, or why it kept the image. It is final.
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
                nodeName:
                  type: string
                  maxLength: 253
                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                  description: The node. The label nodeimage.dev/node must name it too.
                image:
                  type: string
                  minLength: 1
                  maxLength: 400
                  description: A tag, which alone is removed if the image has others; or a digest or an image ID, for all its names.
                dryRun:
                  description: Gives the outcome, and removes nothing.
                  type: boolean
              required:
                - nodeName
                - image
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: it cannot be changed
              description: What to remove, and where.
            status:
              description: The node's answer.
              type: object
              properties:
                outcome:
                  description: What the node did, or why it kept the image. It is final.
                  type: string
                  enum:
                    - Removed
                    - Untagged
                    - Absent
                    - Wanted
                    - InUse
                    - Pinned
                    - Failed
                heldBy:
                  description: The first of the caches, jobs, NodeImages and pods that keep the image, as Kind/name.
                  maxItems: 16
                  type: array
                  items:
                    type: string
                message:
                  description: What remains, or what went wrong.
                  type: string
                  maxLength: 512
          required:
            - spec
          description: An ImageEviction asks one node, once, to remove an image that nothing holds. nodeimage evict writes it.

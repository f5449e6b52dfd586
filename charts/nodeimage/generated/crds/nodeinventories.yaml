# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeinventories.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodeimage.dev
  names:
    kind: NodeInventory
    listKind: NodeInventoryList
    plural: nodeinventories
    singular: nodeinventory
    shortNames:
      - ninv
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
        - name: Images
          type: integer
          jsonPath: .status.total
          description: Images on the node.
        - name: Image Bytes
          type: integer
          jsonPath: .status.imageBytes
          description: What the images that nodeimage brought take on the disk. A shared layer counts once.
        - name: Pinned Bytes
          type: integer
          jsonPath: .status.pinnedBytes
          description: What its pinned and private images take of the pin budget.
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
            status:
              description: What the node's daemon last saw.
              type: object
              properties:
                total:
                  description: Images on the node.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                omitted:
                  description: The smallest images, if they were left out of the list to keep the object small.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                imageBytes:
                  description: What the images that nodeimage brought take on the disk. A shared layer counts once.
                  type: integer
                  minimum: 0
                  format: int64
                pinnedBytes:
                  description: What its pinned and private images take of the pin budget.
                  type: integer
                  minimum: 0
                  format: int64
                pinBudgetBytes:
                  description: The limit that --max-pinned-percent sets. Absent while nothing counts against it.
                  type: integer
                  minimum: 0
                  format: int64
                images:
                  description: The node's images, whoever pulled them, the largest first.
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                        description: The digest of the image's config.
                      names:
                        type: array
                        items:
                          type: string
                        description: Its tags and digests, in full.
                      sizeBytes:
                        type: integer
                        minimum: 0
                        format: int64
                        description: Its size as the runtime gives it. With containerd, that is compressed.
                      pinned:
                        description: The runtime protects it from clean-up, whoever pinned it.
                        type: boolean
                      inUse:
                        description: A container or a pod uses it, running or ended.
                        type: boolean
                      private:
                        description: It was pulled with a Secret, and the runtime does not list it until a pod has logged in.
                        type: boolean
                    required:
                      - id
                      - names
                      - sizeBytes
          description: A NodeInventory lists the images that are on a node. It has its node's name, and its daemon writes it.

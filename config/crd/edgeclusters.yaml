# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: edgeclusters.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
spec:
  group: nodeimage.dev
  names:
    kind: EdgeCluster
    listKind: EdgeClusterList
    plural: edgeclusters
    singular: edgecluster
    shortNames:
      - ec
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
        - name: State
          type: string
          jsonPath: .status.state
          description: Only while it is Online does the hub's data follow the cluster. The Ready condition gives the cause.
        - name: Nodes
          type: integer
          jsonPath: .status.nodes
          description: The cluster's nodes.
        - name: Ready-Nodes
          type: integer
          jsonPath: .status.readyNodes
          description: The nodes that are Ready.
        - name: CPU
          type: string
          jsonPath: .status.capacity.cpu
          description: The capacity of the Ready, schedulable nodes, summed.
        - name: Memory
          type: string
          jsonPath: .status.capacity.memory
          description: The capacity of the Ready, schedulable nodes, summed.
        - name: Last-Report
          type: date
          jsonPath: .status.lastReportTime
          description: When the reporter last called, by its own clock.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          description: The Ready condition.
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
              description: What the hub expects of the cluster.
              type: object
              properties:
                offlineAfterSeconds:
                  description: A cluster that is silent for this long is Offline. Its reporter calls three times as often.
                  type: integer
                  minimum: 3
                  maximum: 86400
                  format: int32
                  default: 60
              default: {}
            status:
              description: What the cluster's reporter last said, and whether it still reports.
              type: object
              properties:
                observedGeneration:
                  description: The generation that this status is about; -1 before the first.
                  type: integer
                  format: int64
                conditions:
                  description: Ready, Reconciling and Stalled, as kstatus reads them.
                  maxItems: 16
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        maxLength: 316
                        description: Ready, Reconciling or Stalled.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether the condition holds.
                      reason:
                        type: string
                        maxLength: 1024
                        description: The cause, in one CamelCase word.
                      message:
                        type: string
                        maxLength: 32768
                        description: The cause, for people.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When status last changed.
                      observedGeneration:
                        description: The generation that the condition is about.
                        type: integer
                        minimum: 0
                        format: int64
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                state:
                  description: Only while it is Online does the hub's data follow the cluster. The Ready condition gives the cause.
                  type: string
                  enum:
                    - Pending
                    - Syncing
                    - Online
                    - Degraded
                    - Offline
                lastReportTime:
                  description: When the reporter last called, by its own clock.
                  type: string
                  format: date-time
                nodes:
                  description: The cluster's nodes.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                readyNodes:
                  description: The nodes that are Ready.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                capacity:
                  description: The capacity of the Ready, schedulable nodes, summed.
                  type: object
                  additionalProperties:
                    type: string
                    maxLength: 64
                  x-kubernetes-map-type: atomic
                  maxProperties: 256
                allocatable:
                  description: What pods may use of the Ready, schedulable nodes, summed.
                  type: object
                  additionalProperties:
                    type: string
                    maxLength: 64
                  x-kubernetes-map-type: atomic
                  maxProperties: 256
              default:
                observedGeneration: -1
                state: Pending
          description: An EdgeCluster is a hub's record of a cluster that reports to it. It has the name of its namespace.

# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetasks.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
spec:
  group: nodeimage.dev
  names:
    kind: NodeTask
    listKind: NodeTaskList
    plural: nodetasks
    singular: nodetask
    shortNames:
      - ntask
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
        - name: Job
          type: string
          jsonPath: .spec.taskID
          description: The job.
        - name: Type
          type: string
          jsonPath: .spec.type
          description: The kind of job.
        - name: State
          type: string
          jsonPath: .status.state
          description: Where the work stands. Successful and Failed are final.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Reason
          type: string
          jsonPath: .status.reason
          description: Why the work waits, has failed or was skipped.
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
                nodeName:
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: it cannot be changed
                  description: The node.
                taskID:
                  type: string
                  maxLength: 253
                  description: The job's name.
                type:
                  type: string
                  enum:
                    - prepull
                    - upgrade
                  description: prepull for an ImagePrePullJob, upgrade for a NodeUpgradeJob.
                state:
                  type: string
                  enum:
                    - Checking
                    - Pulling
                    - Draining
                    - Upgrading
                    - RollingBack
                  description: The stage that the controller has opened. The node goes no further by itself, except to roll back.
                startTime:
                  type: string
                  format: date-time
                  description: When the stage was opened. Its timeout counts from here.
                item:
                  type: object
                  properties:
                    checkItems:
                      description: What each node checks first. cpu and mem fail above 80% use, and disk above the daemon's --max-disk-percent.
                      maxItems: 16
                      type: array
                      items:
                        type: string
                        enum:
                          - cpu
                          - mem
                          - disk
                    version:
                      description: "For an upgrade: the version to run."
                      type: string
                      maxLength: 128
                    image:
                      description: "For an upgrade: the job's image."
                      type: string
                      maxLength: 512
                    digest:
                      description: "For an upgrade: the digest from the job's imageDigestGatter."
                      type: string
                      maxLength: 71
                  description: What the node needs to know of the job.
                sources:
                  maxItems: 3
                  type: array
                  items:
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                  description: The nodes to fetch layers from, best first. The registry comes after them.
              required:
                - nodeName
                - taskID
                - type
                - state
                - startTime
                - item
              description: What the controller asks of the node.
            status:
              description: How far the node has come.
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
                  description: Where the work stands. Successful and Failed are final.
                  type: string
                  enum:
                    - Init
                    - Checking
                    - Pulling
                    - BackingUp
                    - Upgrading
                    - RollingBack
                    - Successful
                    - Failed
                event:
                  description: The last step that ended.
                  type: string
                  enum:
                    - Init
                    - Check
                    - Pull
                    - Backup
                    - Upgrade
                    - Rollback
                    - TimeOut
                action:
                  description: How that step ended.
                  type: string
                  enum:
                    - Success
                    - Failure
                reason:
                  description: Why the work waits, has failed or was skipped.
                  type: string
                  maxLength: 512
                time:
                  description: When that step ended.
                  type: string
                  format: date-time
                imageStatus:
                  description: "For a pre-pull: each image's result."
                  maxItems: 256
                  type: array
                  items:
                    type: object
                    properties:
                      image:
                        type: string
                        description: The image, as the job spells it.
                      state:
                        type: string
                        enum:
                          - Successful
                          - Failed
                        description: Whether the image is on the node.
                      reason:
                        description: Why the pull failed.
                        type: string
                        maxLength: 512
                    required:
                      - image
                      - state
                fromVersion:
                  description: The version that the agent ran before.
                  type: string
                  maxLength: 128
                toVersion:
                  description: The version that was asked for.
                  type: string
                  maxLength: 128
                historyID:
                  description: Names this attempt, here and on the host.
                  type: string
                  maxLength: 64
              default:
                observedGeneration: -1
          required:
            - spec
          description: A NodeTask is the record of one job on one node. The operator writes it.

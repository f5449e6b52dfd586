# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeupgradejobs.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
spec:
  group: nodeimage.dev
  names:
    kind: NodeUpgradeJob
    listKind: NodeUpgradeJobList
    plural: nodeupgradejobs
    singular: nodeupgradejob
    shortNames:
      - nuj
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
        - name: Version
          type: string
          jsonPath: .spec.version
          description: The wanted version.
        - name: State
          type: string
          jsonPath: .status.state
          description: Where the work stands. Successful and Failed are final.
        - name: Nodes
          type: integer
          jsonPath: .status.desired
          description: "The nodes chosen: succeeded + failed + active + waiting + unavailable + skipped."
        - name: Active
          type: integer
          jsonPath: .status.active
          description: Nodes at work.
        - name: Succeeded
          type: integer
          jsonPath: .status.succeeded
          description: Nodes that are done.
        - name: Failed
          type: integer
          jsonPath: .status.failed
          description: Nodes that have failed, with the names that no Node has.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Unavailable
          type: integer
          jsonPath: .status.unavailable
          description: Nodes that are not Ready or have no daemon. They get their turn when they return.
          priority: 1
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
                version:
                  type: string
                  maxLength: 128
                  pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                  description: The version to run, which is also the tag of the release's image.
                image:
                  description: The release's repository, which may carry a digest. Unset, each agent uses the one that it trusts.
                  type: string
                  maxLength: 512
                  pattern: ^$|^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*(:\w[-.\w]*)?(@sha(256:[a-f0-9]{64}|512:[a-f0-9]{128}))?$
                imageDigestGatter:
                  description: Another way to give the digest, as KubeEdge spells it.
                  nullable: true
                  type: object
                  properties:
                    value:
                      description: The digest that the release must have.
                      type: string
                      pattern: ^sha256:[0-9a-f]{64}$
                    registryAPI:
                      description: Refused, since it would put a token in the job.
                      nullable: true
                      type: object
                  x-kubernetes-validations:
                    - rule: "!has(self.registryAPI)"
                      message: "registryAPI is not supported: give the digest as value"
                upgradeTool:
                  description: The agent upgrades itself. KubeEdge's default, keadm, is taken to mean the same.
                  type: string
                  enum:
                    - ""
                    - nodeimage
                    - keadm
                nodeNames:
                  description: Chooses nodes by name. An empty list chooses none. With no choice of nodes, all are chosen.
                  maxItems: 5000
                  type: array
                  items:
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                labelSelector:
                  description: Chooses nodes by their labels.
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
                checkItems:
                  description: What each node checks first. cpu and mem fail above 80% use, and disk above the daemon's --max-disk-percent. Unset, it is none of them.
                  maxItems: 16
                  type: array
                  items:
                    type: string
                    enum:
                      - cpu
                      - mem
                      - disk
                concurrency:
                  description: How many nodes work at once. Unset or 0, it is 1, and a pre-pull adds any number that fetch from other nodes.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                timeoutSeconds:
                  description: The limit for each stage on one node. Time in the queue does not count. Unset or 0, it is 300.
                  type: integer
                  minimum: 0
                  maximum: 4294967295
                  format: int64
                failureTolerate:
                  description: The share of the nodes that may fail, from "0" to "1". One more stops the job. Unset, it is "0" until one node has been upgraded, and then "0.1".
                  type: string
                  maxLength: 16
                  pattern: ^(0|0?\.[0-9]+|1|1\.0+)?$
                requireConfirmation:
                  description: Each node waits after its check until its NodeTask or the job is annotated nodeimage.dev/confirmed=true.
                  type: boolean
                drain:
                  description: Cordons each node and evicts its pods before the upgrade.
                  type: boolean
              required:
                - version
              x-kubernetes-validations:
                - rule: "!(has(self.nodeNames) && size(self.nodeNames) > 0 && has(self.labelSelector))"
                  message: choose nodes by nodeNames or by labelSelector, not both
                - rule: self == oldSelf
                  message: "it cannot be changed: create another job"
              description: The job.
            status:
              description: How far the job has come.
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
                desired:
                  description: "The nodes chosen: succeeded + failed + active + waiting + unavailable + skipped."
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                succeeded:
                  description: Nodes that are done.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                failed:
                  description: Nodes that have failed, with the names that no Node has.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                active:
                  description: Nodes at work.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                waiting:
                  description: Nodes that wait for their turn.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                unavailable:
                  description: Nodes that are not Ready or have no daemon. They get their turn when they return.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                skipped:
                  description: Nodes that the job stopped before.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                omitted:
                  description: Nodes left out of the list to keep the object small. Their NodeTasks have the details.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                currentVersion:
                  description: The wanted version, once a node runs it.
                  type: string
                historicVersion:
                  description: The other version that most nodes ran before.
                  type: string
                nodeStatus:
                  description: The chosen nodes, by name.
                  type: array
                  items:
                    type: object
                    properties:
                      nodeName:
                        type: string
                        description: The node.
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
                    required:
                      - nodeName
              default:
                observedGeneration: -1
          required:
            - spec
          description: A NodeUpgradeJob moves the agents that are installed on hosts to another version.

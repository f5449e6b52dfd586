# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: imagecaches.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
spec:
  group: nodeimage.dev
  names:
    kind: ImageCache
    listKind: ImageCacheList
    plural: imagecaches
    singular: imagecache
    shortNames:
      - ic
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
          jsonPath: .status.images
          description: Distinct images, with those of the workloads.
        - name: Nodes
          type: integer
          jsonPath: .status.desired
          description: "Chosen nodes: succeeded + failed + pulling + pending + unavailable."
        - name: Pulling
          type: integer
          jsonPath: .status.pulling
          description: Nodes that have been asked, and have not finished.
        - name: Succeeded
          type: integer
          jsonPath: .status.succeeded
          description: Nodes that have every image.
        - name: Failed
          type: integer
          jsonPath: .status.failed
          description: Nodes on which an image failed or has no room.
        - name: Unavailable
          type: integer
          jsonPath: .status.unavailable
          description: Nodes that are not Ready or have no daemon.
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          description: The Ready condition.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Pending
          type: integer
          jsonPath: .status.pending
          description: Nodes that wait for their turn.
          priority: 1
        - name: Last Run
          type: date
          jsonPath: .status.lastScheduleTime
          description: When the schedule's last run was due.
          priority: 1
        - name: Next Run
          type: string
          jsonPath: .status.nextScheduleTime
          description: When its next run is due.
          priority: 1
        - name: Status
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].message
          description: The Ready condition's message.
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
                images:
                  description: Images as a pod names them, such as nginx:stable or registry.example.com/team/model@sha256:....
                  maxItems: 256
                  type: array
                  items:
                    type: string
                    minLength: 1
                    maxLength: 400
                  x-kubernetes-validations:
                    - rule: self.all(name, name.matches(r'^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*(:\w[-.\w]*)?(@sha(256:[a-f0-9]{64}|512:[a-f0-9]{128}))?$') || oldSelf.hasValue() && self == oldSelf.value())
                      optionalOldSelf: true
                      message: each is [HOST/]REPOSITORY[:TAG][@sha256:DIGEST], with no scheme and a repository in lower case
                      messageExpression: "'\"%s\" is not an image name: write [HOST/]REPOSITORY[:TAG][@sha256:DIGEST], with no scheme and a repository in lower case'.format([self.filter(name, !name.matches(r'^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\\[[a-fA-F0-9:]+\\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*(:\\w[-.\\w]*)?(@sha(256:[a-f0-9]{64}|512:[a-f0-9]{128}))?$'))[0]])"
                groups:
                  description: Images that go only to some of the chosen nodes.
                  maxItems: 64
                  type: array
                  items:
                    type: object
                    properties:
                      images:
                        maxItems: 256
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 400
                          pattern: ^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*(:\w[-.\w]*)?(@sha(256:[a-f0-9]{64}|512:[a-f0-9]{128}))?$
                        description: Images as a pod names them.
                      placement:
                        type: object
                        properties:
                          nodeName:
                            description: The one node.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          nodeSelector:
                            description: Labels that a node must have.
                            type: object
                            additionalProperties:
                              type: string
                              maxLength: 317
                            maxProperties: 64
                          nodeSelectorTerms:
                            description: The terms of a required node affinity. A node must match one.
                            maxItems: 64
                            type: array
                            items:
                              type: object
                              properties:
                                matchExpressions:
                                  description: Requirements on the node's labels.
                                  maxItems: 64
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      key:
                                        type: string
                                        maxLength: 317
                                        description: The label's key, or metadata.name among matchFields.
                                      operator:
                                        type: string
                                        enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                        description: How it relates to the values.
                                      values:
                                        description: The values.
                                        maxItems: 1024
                                        type: array
                                        items:
                                          type: string
                                          maxLength: 317
                                    required:
                                      - key
                                      - operator
                                matchFields:
                                  description: Requirements on the node's name.
                                  maxItems: 64
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      key:
                                        type: string
                                        maxLength: 317
                                        description: The label's key, or metadata.name among matchFields.
                                      operator:
                                        type: string
                                        enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                        description: How it relates to the values.
                                      values:
                                        description: The values.
                                        maxItems: 1024
                                        type: array
                                        items:
                                          type: string
                                          maxLength: 317
                                    required:
                                      - key
                                      - operator
                          tolerations:
                            description: The taints that a node may have.
                            maxItems: 64
                            type: array
                            items:
                              type: object
                              properties:
                                key:
                                  description: The taint's key. Unset, with Exists, any.
                                  type: string
                                  maxLength: 317
                                operator:
                                  description: Equal, which is the default, Exists, Gt or Lt.
                                  type: string
                                  maxLength: 317
                                value:
                                  description: The taint's value.
                                  type: string
                                  maxLength: 317
                                effect:
                                  description: The taint's effect. Unset, any.
                                  type: string
                                  maxLength: 317
                          runtimeClassName:
                            description: A RuntimeClass, whose node selector and tolerations are added to these.
                            type: string
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        x-kubernetes-map-type: atomic
                        description: Where the pods of these images could run.
                    required:
                      - images
                      - placement
                workloads:
                  description: Workloads whose images and image volumes are kept too, as they change, where their pods could run.
                  maxItems: 64
                  type: array
                  items:
                    type: object
                    properties:
                      kind:
                        description: The workload's kind. Beside labelSelector, unset means any.
                        type: string
                        enum:
                          - Deployment
                          - StatefulSet
                          - DaemonSet
                          - Job
                          - CronJob
                      namespace:
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        description: The namespace to look in.
                      name:
                        description: The workload's name.
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      labelSelector:
                        description: Chooses workloads by their own labels, in place of a name.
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
                      usePullSecrets:
                        description: Logs in with the imagePullSecrets of the template and its service account. The cache's author must be able to get the namespace's Secrets. Defaults to true.
                        type: boolean
                    required:
                      - namespace
                    x-kubernetes-validations:
                      - rule: "has(self.name) ? has(self.kind) && !has(self.labelSelector) : has(self.labelSelector)"
                        message: give kind and name, or labelSelector
                revisionHistoryLimit:
                  description: How many earlier images of each repository a node keeps warm, for a rollback. Defaults to 0.
                  type: integer
                  minimum: 0
                  maximum: 32
                  format: int32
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
                podSelector:
                  description: Chooses the nodes on which these pods run.
                  type: object
                  properties:
                    namespace:
                      type: string
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      description: The namespace to look in.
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
                  required:
                    - namespace
                  x-kubernetes-map-type: atomic
                pullSecrets:
                  description: Secrets of type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg to log in with.
                  maxItems: 64
                  type: array
                  items:
                    type: object
                    properties:
                      namespace:
                        description: The Secret's namespace. Defaults to the operator's.
                        type: string
                        maxLength: 63
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$
                      name:
                        type: string
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        description: The Secret's name.
                      optional:
                        description: If it cannot be read, the pull is tried without it, as with a pod's imagePullSecrets.
                        type: boolean
                    required:
                      - name
                concurrency:
                  description: "How many nodes pull at once: a number, or a percentage of the chosen nodes, rounded down but at least 1. Unset, 25% pull from the registry, and any number from other nodes."
                  anyOf:
                    - type: integer
                    - type: string
                  x-kubernetes-int-or-string: true
                  maxLength: 4
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')"
                      message: must be a number from 1, or a percentage from 1% to 100%
                version:
                  description: Change it to pull again, asking the registry whatever the policy. Defaults to 0.
                  type: integer
                  minimum: 0
                  format: int64
                imagePullPolicy:
                  description: Always asks the registry even if the node has an image of this name. Defaults to IfNotPresent.
                  type: string
                  enum:
                    - IfNotPresent
                    - Always
                priority:
                  description: Higher starts first. Defaults to 0.
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  format: int32
                pin:
                  description: Protects the image from the kubelet's image clean-up. Defaults to false.
                  type: boolean
                reclaimPolicy:
                  description: Delete removes the image when its last entry goes, if the daemon pulled it and nothing uses it. Defaults to Retain.
                  type: string
                  enum:
                    - Retain
                    - Delete
                access:
                  description: "Which pods may run an image that was pulled with a Secret, where the kubelet checks credentials: those with a login of their own, or all. Defaults to WithCredentials."
                  type: string
                  enum:
                    - WithCredentials
                    - AnyPod
                pullPolicy:
                  description: Time limits and retries.
                  nullable: true
                  type: object
                  properties:
                    timeoutSeconds:
                      description: How long an attempt may go without progress. Time in the queue does not count. Defaults to 600.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                      format: int32
                    backoffLimit:
                      description: Retries after the first attempt. Defaults to 3.
                      type: integer
                      minimum: 0
                      maximum: 2147483647
                      format: int32
                    activeDeadlineSeconds:
                      description: The limit for all attempts together, from startTime. Unset, there is none.
                      type: integer
                      minimum: 1
                      format: int64
                    refreshSeconds:
                      description: Asks the registry this often whether the tag has moved, and pulls if it has. Unset, it never asks.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                      format: int32
                schedule:
                  description: A cron line of five fields, or a name such as @daily. Each run asks the registry for every image again.
                  type: string
                  minLength: 1
                  maxLength: 128
                  x-kubernetes-validations:
                    - rule: self.matches(r'(?i)^\s*(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|(([*?]|0*([0-5]?[0-9])(-0*([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*)(,(([*?]|0*([0-5]?[0-9])(-0*([0-5]?[0-9]))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*))*\s+(([*?]|0*([01]?[0-9]|2[0-3])(-0*([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*)(,(([*?]|0*([01]?[0-9]|2[0-3])(-0*([01]?[0-9]|2[0-3]))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*))*\s+(([*?]|0*(([12]?[1-9]|[123]0|31|l)w?)(-0*(([12]?[1-9]|[123]0|31|l)w?))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*)(,(([*?]|0*(([12]?[1-9]|[123]0|31|l)w?)(-0*(([12]?[1-9]|[123]0|31|l)w?))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*))*\s+(([*?]|0*([1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-0*([1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*)(,(([*?]|0*([1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-0*([1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*))*\s+(([*?]|0*([+]?([0-7]|sun|mon|tue|wed|thu|fri|sat)(l|#[l1-5])?)(-0*([+]?([0-7]|sun|mon|tue|wed|thu|fri|sat)(l|#[l1-5])?))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*)(,(([*?]|0*([+]?([0-7]|sun|mon|tue|wed|thu|fri|sat)(l|#[l1-5])?)(-0*([+]?([0-7]|sun|mon|tue|wed|thu|fri|sat)(l|#[l1-5])?))?)(/0*[1-9][0-9]*)?|/0*[1-9][0-9]*))*)\s*$') || oldSelf.hasValue() && self == oldSelf.value()
                      optionalOldSelf: true
                      message: must be five cron fields (minute, hour, day, month, weekday), or a name such as @daily
                timeZone:
                  description: The schedule's time zone, such as Europe/Paris. Defaults to UTC.
                  type: string
                  minLength: 1
                  maxLength: 64
                  x-kubernetes-validations:
                    - rule: oldSelf.hasValue() && self == oldSelf.value() || timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                      optionalOldSelf: true
                      message: must be a time zone such as Europe/Paris
                holdNewNodes:
                  description: A node that registers with the taint nodeimage.dev/warming keeps it until it has these images.
                  type: object
                  properties:
                    timeoutSeconds:
                      description: The longest hold, from the Node's creation. Defaults to 600.
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                      format: int32
                  x-kubernetes-map-type: atomic
                suspend:
                  description: Leaves every node's entries as they are, and holds no new node.
                  type: boolean
                ttlSecondsAfterCreation:
                  description: The controller deletes the cache this long after its creation, even if it is suspended.
                  type: integer
                  minimum: 1
                  maximum: 2147483647
                  format: int32
              x-kubernetes-validations:
                - rule: "!(has(self.nodeNames) && size(self.nodeNames) > 0 && has(self.labelSelector))"
                  message: choose nodes by nodeNames or by labelSelector, not both
                - rule: "!has(self.podSelector) || !(has(self.labelSelector) || has(self.nodeNames) && size(self.nodeNames) > 0)"
                  message: podSelector takes the place of nodeNames and labelSelector
                - rule: has(self.images) || has(self.groups) || has(self.workloads)
                  message: give images, groups or workloads
                - rule: "!has(self.timeZone) || has(self.schedule)"
                  message: timeZone needs a schedule
              description: The images, and the nodes that should have them.
            status:
              description: How far the images have come.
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
                images:
                  description: Distinct images, with those of the workloads.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                resolvedImages:
                  description: Those images, or the first of them.
                  maxItems: 256
                  type: array
                  items:
                    type: string
                earlierImages:
                  description: The images that nodes keep for revisionHistoryLimit.
                  maxItems: 256
                  type: array
                  items:
                    type: string
                authorChecked:
                  description: The spec was admitted with a check of its workloads' Secrets. Until then, they are not used.
                  type: boolean
                desired:
                  description: "Chosen nodes: succeeded + failed + pulling + pending + unavailable."
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                succeeded:
                  description: Nodes that have every image.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                failed:
                  description: Nodes on which an image failed or has no room.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                pulling:
                  description: Nodes that have been asked, and have not finished.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                pending:
                  description: Nodes that wait for their turn.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                unfinishedNodes:
                  description: The first of the nodes that are pulling, and then of those that are pending.
                  maxItems: 20
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The node's name.
                      progress:
                        description: Percent done, averaged over its images.
                        type: integer
                        minimum: 0
                        maximum: 100
                        format: int32
                    required:
                      - name
                unavailable:
                  description: Nodes that are not Ready or have no daemon.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                unavailableNodes:
                  description: The first of those nodes, by name.
                  maxItems: 20
                  type: array
                  items:
                    type: string
                closed:
                  description: Nodes that need the images, and that the namespace may not use. They are not among desired.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                closedNodes:
                  description: The first of those nodes, by name.
                  maxItems: 20
                  type: array
                  items:
                    type: string
                bytesFromPeers:
                  description: Compressed bytes that the nodes that have finished took from other nodes.
                  type: integer
                  minimum: 0
                  format: int64
                bytesFromRegistry:
                  description: Compressed bytes that the nodes that have finished took from the registry or its mirrors.
                  type: integer
                  minimum: 0
                  format: int64
                failures:
                  description: Failures by reason, the most common first.
                  maxItems: 8
                  type: array
                  items:
                    type: object
                    properties:
                      reason:
                        type: string
                        description: The cause, in one CamelCase word.
                      nodes:
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        format: int32
                        description: How many nodes have an image that failed for this reason.
                      samples:
                        maxItems: 5
                        type: array
                        items:
                          type: object
                          properties:
                            node:
                              type: string
                              description: The node's name.
                            image:
                              description: The image. Absent if the node refused the whole request.
                              type: string
                            message:
                              description: What happened, and what to do.
                              type: string
                          required:
                            - node
                        description: The first few of those nodes.
                    required:
                      - reason
                      - nodes
                      - samples
                lastScheduleTime:
                  description: When the schedule's last run was due.
                  type: string
                  format: date-time
                nextScheduleTime:
                  description: When its next run is due.
                  type: string
                  format: date-time
              default:
                observedGeneration: -1
          required:
            - spec
          description: An ImageCache keeps images on a set of nodes, and on each node that joins the set.

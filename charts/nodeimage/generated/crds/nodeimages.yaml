# Generated from src/api by "make generate". Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeimages.nodeimage.dev
  labels:
    app.kubernetes.io/name: nodeimage
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: nodeimage.dev
  names:
    kind: NodeImage
    listKind: NodeImageList
    plural: nodeimages
    singular: nodeimage
    shortNames:
      - ni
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
        - name: Desired
          type: integer
          jsonPath: .status.desired
          description: "Tags asked for: succeeded + failed + pulling."
        - name: Pulling
          type: integer
          jsonPath: .status.pulling
          description: Tags that have not finished, with those that wait.
        - name: Succeed
          type: integer
          jsonPath: .status.succeeded
          description: Tags that are on the node.
        - name: Failed
          type: integer
          jsonPath: .status.failed
          description: Tags that have failed.
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          description: Time since the object was created.
        - name: Waiting
          type: integer
          jsonPath: .status.waiting
          description: Tags in the phase Waiting.
          priority: 1
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
          description: The Ready condition.
          priority: 1
        - name: Backend
          type: string
          jsonPath: .status.backend
          description: Where the daemon keeps images.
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
              description: The images that the node should have.
              type: object
              properties:
                images:
                  description: What to pull, by repository, such as registry.example.com/team/model or nginx.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      pullSecrets:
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
                          required:
                            - name
                        description: Secrets of type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg to log in with.
                      sandboxConfig:
                        nullable: true
                        type: object
                        properties:
                          labels:
                            description: Labels of the pod sandbox config.
                            nullable: true
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            description: Annotations of the pod sandbox config.
                            nullable: true
                            type: object
                            additionalProperties:
                              type: string
                        description: Passed to the runtime with a CRI pull.
                      tags:
                        maxItems: 1024
                        type: array
                        items:
                          type: object
                          properties:
                            tag:
                              type: string
                              minLength: 1
                              maxLength: 200
                              pattern: ^(\w[-.\w]*|(\w[-.\w]*@)?sha(256:[a-f0-9]{64}|512:[a-f0-9]{128}))$
                              description: "A tag, a digest or both: v3, sha256:... or v3@sha256:.... With both, the digest decides."
                            createdAt:
                              description: "When the entry was added. For your records: it changes nothing."
                              type: string
                              format: date-time
                            ownerReferences:
                              description: "Who asked for this tag. For your records: it changes nothing."
                              type: array
                              items:
                                type: object
                                properties:
                                  apiVersion:
                                    description: The owner's API version.
                                    type: string
                                  kind:
                                    description: The owner's kind.
                                    type: string
                                  namespace:
                                    description: The owner's namespace.
                                    type: string
                                  name:
                                    description: The owner's name.
                                    type: string
                                  uid:
                                    description: The owner's UID.
                                    type: string
                                  resourceVersion:
                                    description: The owner's resource version.
                                    type: string
                                  fieldPath:
                                    description: The part of the owner that is meant.
                                    type: string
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
                                ttlSecondsAfterFinished:
                                  description: "Makes the entry one-off: its failure is final, and its image is not kept warm. A tag is removed this long after it succeeds or fails; a request only by its owner."
                                  type: integer
                                  minimum: 0
                                  maximum: 2147483647
                                  format: int32
                                refreshSeconds:
                                  description: Asks the registry this often whether the tag has moved, and pulls if it has. Unset, it never asks.
                                  type: integer
                                  minimum: 1
                                  maximum: 2147483647
                                  format: int32
                              description: Time limits and retries.
                          required:
                            - tag
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys:
                          - tag
                        description: The tags to pull.
                    required:
                      - tags
                    default:
                      tags: []
                  default: {}
                  maxProperties: 256
                  x-kubernetes-validations:
                    - rule: self.map(name, size(self[name].tags)).sum() <= 1024
                      message: a node takes at most 1024 tags
                    - rule: self.all(name, size(name) <= 300)
                      message: a repository's name has at most 300 characters
                    - rule: self.all(name, name.matches(r'^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\[[a-fA-F0-9:]+\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*$') || oldSelf.hasValue() && name in oldSelf.value())
                      optionalOldSelf: true
                      message: each is [HOST/]REPOSITORY, in lower case, with no scheme and no tag
                      messageExpression: "'\"%s\" is not a repository: write [HOST/]REPOSITORY, in lower case, with no scheme and no tag'.format([self.filter(name, !name.matches(r'^(([a-zA-Z0-9][-.a-zA-Z0-9]*|\\[[a-fA-F0-9:]+\\])(:[0-9]+)?/)?[a-z0-9]([-._a-z0-9]*[a-z0-9])?(/[a-z0-9]([-._a-z0-9]*[a-z0-9])?)*$'))[0]])"
                requests:
                  description: What caches and jobs ask of this node. The operator writes it; leave it out of your manifests.
                  maxItems: 128
                  type: array
                  items:
                    type: object
                    properties:
                      owner:
                        type: string
                        minLength: 1
                        maxLength: 400
                        description: Who asks, as Kind/name. It alone edits and removes this request.
                      uid:
                        description: The owner's UID. With another one, this is a new owner's request.
                        type: string
                        maxLength: 64
                      images:
                        maxItems: 1024
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 400
                        description: The images, each with its tag or digest.
                      earlierImages:
                        description: Images that have left the request, and are kept warm for a rollback. The newest is first.
                        maxItems: 1024
                        type: array
                        items:
                          type: string
                          minLength: 1
                          maxLength: 400
                      revisionHistoryLimit:
                        description: How many of each repository the owner keeps there.
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        format: int32
                      handsOver:
                        description: Its images outlast it, until another entry names one. That entry's reclaimPolicy then decides.
                        type: boolean
                      tenant:
                        type: object
                        properties:
                          namespace:
                            type: string
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            description: The namespace.
                          maxBytes:
                            type: integer
                            minimum: 0
                            format: int64
                            description: The compressed size of all its images on this node.
                          maxEntries:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            format: int32
                            description: The images of all its requests on this node.
                          maxRequests:
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            format: int32
                            description: Its requests on this node.
                        required:
                          - namespace
                          - maxBytes
                          - maxEntries
                          - maxRequests
                        x-kubernetes-map-type: atomic
                        description: The namespace that asks, and its limits. Its pulls, logins and results are apart from all others.
                      sources:
                        maxItems: 3
                        type: array
                        items:
                          type: string
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        description: The nodes to fetch layers from, best first. The registry comes after them.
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
                            repositories:
                              description: The only repositories that it is used for, as the images spell them.
                              maxItems: 1024
                              type: array
                              items:
                                type: string
                                minLength: 1
                                maxLength: 400
                          required:
                            - name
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
                          ttlSecondsAfterFinished:
                            description: "Makes the entry one-off: its failure is final, and its image is not kept warm. A tag is removed this long after it succeeds or fails; a request only by its owner."
                            type: integer
                            minimum: 0
                            maximum: 2147483647
                            format: int32
                          refreshSeconds:
                            description: Asks the registry this often whether the tag has moved, and pulls if it has. Unset, it never asks.
                            type: integer
                            minimum: 1
                            maximum: 2147483647
                            format: int32
                        description: Time limits and retries.
                    required:
                      - owner
                      - images
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - owner
              default: {}
              x-kubernetes-validations:
                - rule: "!has(self.requests) || self.requests.map(each, size(each.images) + size(each.?earlierImages.orValue([]))).sum() + (has(self.images) ? self.images.map(name, size(self.images[name].tags)).sum() : 0) <= 1024"
                  message: a node takes at most 1024 entries in images and requests together
            status:
              description: What the node's daemon reports.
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
                desired:
                  description: "Tags asked for: succeeded + failed + pulling."
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                succeeded:
                  description: Tags that are on the node.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                failed:
                  description: Tags that have failed.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                pulling:
                  description: Tags that have not finished, with those that wait.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                waiting:
                  description: Tags in the phase Waiting.
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  format: int32
                backend:
                  description: Where the daemon keeps images.
                  type: string
                  enum:
                    - containerd
                    - cri
                    - native
                peer:
                  type: object
                  properties:
                    address:
                      type: string
                      maxLength: 300
                      description: Where the daemon listens, as HOST:PORT.
                    fingerprint:
                      type: string
                      maxLength: 80
                      description: The SHA-256 digest of its public key.
                    keepsBlobsSeconds:
                      description: How long after a pull it can serve the layers, where the runtime discards them. Absent, always.
                      type: integer
                      minimum: -2147483648
                      maximum: 2147483647
                      format: int32
                  required:
                    - address
                    - fingerprint
                  description: How other nodes fetch layers from this one. Absent if it serves none.
                requests:
                  description: The requests that imageStatuses is about.
                  type: array
                  items:
                    type: object
                    properties:
                      owner:
                        type: string
                        description: The request's owner.
                      hash:
                        type: string
                        description: Changes with any field of the request.
                      version:
                        description: The request's version.
                        type: integer
                        format: int64
                    required:
                      - owner
                      - hash
                imageStatuses:
                  description: The pulls, by repository as the spec spells it.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      tags:
                        type: array
                        items:
                          type: object
                          properties:
                            tag:
                              type: string
                              description: The tag as the spec spells it.
                            namespace:
                              description: The namespace whose own result this is. Absent for all other entries.
                              type: string
                            phase:
                              type: string
                              enum:
                                - Waiting
                                - Pulling
                                - Succeeded
                                - Failed
                              description: Where the pull stands.
                            progress:
                              description: Percent done. Absent while the backend cannot count bytes.
                              type: integer
                              minimum: 0
                              maximum: 100
                              format: int32
                            startTime:
                              description: When the first attempt began.
                              type: string
                              format: date-time
                            completionTime:
                              description: When the entry succeeded or last failed.
                              type: string
                              format: date-time
                            reason:
                              description: Why the entry waits or has failed, in one CamelCase word.
                              type: string
                            message:
                              description: What happened, and what to do.
                              type: string
                              maxLength: 512
                            attempts:
                              description: Attempts so far, with the one that is running.
                              type: integer
                              minimum: 0
                              maximum: 2147483647
                              format: int32
                            succeededBefore:
                              description: Set while an entry that has succeeded is pulled or checked again.
                              type: boolean
                            version:
                              description: The version in spec.images that this status is about.
                              type: integer
                              format: int64
                            digest:
                              description: The image's digest in the registry.
                              type: string
                            imageID:
                              description: The digest of the image's config, by which runtimes know it.
                              type: string
                            bytesDone:
                              description: Compressed bytes that are on the node.
                              type: integer
                              minimum: 0
                              format: int64
                            bytesTotal:
                              description: The image's compressed size.
                              type: integer
                              minimum: 0
                              format: int64
                            bytesFromPeers:
                              description: Compressed bytes that its last download took from other nodes.
                              type: integer
                              minimum: 0
                              format: int64
                            bytesFromRegistry:
                              description: Compressed bytes that its last download took from the registry or its mirrors.
                              type: integer
                              minimum: 0
                              format: int64
                            waitingFor:
                              description: What has held a running pull back in the last few seconds.
                              type: string
                              enum:
                                - Network
                                - Disk
                                - CPU
                                - Lock
                                - Kubelet
                                - Runtime
                                - Queue
                            source:
                              description: Where most of its bytes came from in that time.
                              type: string
                              enum:
                                - Registry
                                - Peers
                            bytesPerSecond:
                              description: Compressed bytes that it downloaded, or while it waits for Disk or CPU, that it unpacked.
                              type: integer
                              minimum: 0
                              format: int64
                            secondsLeft:
                              description: The time to go at that rate. Absent while nothing moves.
                              type: integer
                              minimum: 0
                              maximum: 2147483647
                              format: int32
                            artifact:
                              description: "It is an artifact, such as a model: pods can mount it, and not run it."
                              type: boolean
                            pinned:
                              description: Whether the runtime protects the image from clean-up, whoever pinned it.
                              type: boolean
                            access:
                              description: Set if the daemon keeps the image private, so that pods need their own credentials.
                              type: string
                              enum:
                                - WithCredentials
                            method:
                              description: "stream: the daemon pulled it. runtime: the runtime did. present: it was already there."
                              type: string
                              enum:
                                - stream
                                - runtime
                                - present
                          required:
                            - tag
                            - phase
                        description: One status for each tag.
                    required:
                      - tags
                  x-kubernetes-map-type: atomic
              default:
                observedGeneration: -1
          description: A NodeImage says what images a node should have, and reports each pull. It has its node's name.

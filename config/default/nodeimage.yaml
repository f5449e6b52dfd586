# Generated from charts/nodeimage by "make generate". Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeimage-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeimage-controller
  namespace: nodeimage-system
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeimage
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
  namespace: nodeimage-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-daemon
  namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
rules:
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
    verbs:
      - list
      - watch
      - create
      - patch
      - delete
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages/status
    verbs:
      - update
  - apiGroups:
      - nodeimage.dev
    resources:
      - imagecaches
      - namespacedimagecaches
    verbs:
      - list
      - watch
      - delete
  - apiGroups:
      - nodeimage.dev
    resources:
      - imagecachepolicies
    verbs:
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - imagecaches/status
      - namespacedimagecaches/status
    verbs:
      - update
  - apiGroups:
      - apps
    resources:
      - deployments
      - statefulsets
      - daemonsets
    verbs:
      - list
      - watch
  - apiGroups:
      - batch
    resources:
      - jobs
      - cronjobs
    verbs:
      - list
      - watch
  - apiGroups:
      - ""
    resources:
      - pods
      - serviceaccounts
    verbs:
      - list
      - watch
  - apiGroups:
      - node.k8s.io
    resources:
      - runtimeclasses
    verbs:
      - list
      - watch
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - patch
  - apiGroups:
      - nodeimage.dev
    resources:
      - edgeclusters
    verbs:
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - edgeclusters/status
    verbs:
      - update
  - apiGroups:
      - coordination.k8s.io
    resourceNames:
      - nodeimage-reporter
    resources:
      - leases
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - imageprepulljobs
    verbs:
      - list
      - watch
      - delete
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeupgradejobs
    verbs:
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodetasks
    verbs:
      - get
      - list
      - watch
      - create
      - patch
      - delete
  - apiGroups:
      - nodeimage.dev
    resources:
      - imageprepulljobs/status
      - nodeupgradejobs/status
      - nodetasks/status
    verbs:
      - update
  - apiGroups:
      - nodeimage.dev
    resources:
      - imageevictions
    verbs:
      - list
      - watch
      - delete
  - apiGroups:
      - ""
    resources:
      - pods/eviction
    verbs:
      - create
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-daemon
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages/status
      - nodetasks/status
      - nodeinventories/status
      - imageevictions/status
    verbs:
      - update
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodetasks
      - imageevictions
    verbs:
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeinventories
    verbs:
      - list
      - watch
      - create
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - get
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: virtual-node
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-node-cluster-id
rules:
  - apiGroups:
      - ""
    resourceNames:
      - kube-system
    resources:
      - namespaces
    verbs:
      - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
    rbac.authorization.k8s.io/aggregate-to-view: "true"
  name: nodeimage-aggregate-to-view
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - namespacedimagecaches
    verbs:
      - get
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
  name: nodeimage-aggregate-to-edit
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - namespacedimagecaches
    verbs:
      - get
      - list
      - watch
      - create
      - update
      - patch
      - delete
      - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-viewer
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
      - imagecaches
      - namespacedimagecaches
      - imagecachepolicies
      - imageprepulljobs
      - nodeupgradejobs
      - nodetasks
      - nodeinventories
      - imageevictions
      - edgeclusters
      - reportedobjects
    verbs:
      - get
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-editor
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
      - imagecaches
      - namespacedimagecaches
      - imagecachepolicies
      - imageprepulljobs
      - nodeupgradejobs
      - nodetasks
      - nodeinventories
      - imageevictions
      - edgeclusters
      - reportedobjects
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
      - imagecaches
      - namespacedimagecaches
      - imagecachepolicies
      - imageprepulljobs
    verbs:
      - create
      - update
      - patch
      - delete
      - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-evictor
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
      - imagecaches
      - namespacedimagecaches
      - imagecachepolicies
      - imageprepulljobs
      - nodeupgradejobs
      - nodetasks
      - nodeinventories
      - imageevictions
      - edgeclusters
      - reportedobjects
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - imageevictions
    verbs:
      - create
      - delete
      - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: users
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-upgrader
rules:
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeimages
      - imagecaches
      - namespacedimagecaches
      - imagecachepolicies
      - imageprepulljobs
      - nodeupgradejobs
      - nodetasks
      - nodeinventories
      - imageevictions
      - edgeclusters
      - reportedobjects
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodeupgradejobs
    verbs:
      - create
      - update
      - patch
      - delete
      - deletecollection
  - apiGroups:
      - nodeimage.dev
    resources:
      - nodetasks
    verbs:
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeimage-controller
subjects:
  - kind: ServiceAccount
    name: nodeimage-controller
    namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-daemon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeimage-daemon
subjects:
  - kind: ServiceAccount
    name: nodeimage-daemon
    namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: virtual-node
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeimage-daemon
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nodeimage:nodes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: virtual-node
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-node-cluster-id
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodeimage-node-cluster-id
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nodeimage:nodes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
  namespace: nodeimage-system
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
      - list
      - watch
      - create
  - apiGroups:
      - coordination.k8s.io
    resourceNames:
      - nodeimage-controller
    resources:
      - leases
    verbs:
      - update
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
  namespace: kube-node-lease
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
      - list
      - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-daemon
  namespace: nodeimage-system
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - create
      - patch
      - delete
  - apiGroups:
      - ""
    resources:
      - secrets
    verbs:
      - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
  namespace: nodeimage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodeimage-controller
subjects:
  - kind: ServiceAccount
    name: nodeimage-controller
    namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-controller
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodeimage-controller
subjects:
  - kind: ServiceAccount
    name: nodeimage-controller
    namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-daemon
  namespace: nodeimage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodeimage-daemon
subjects:
  - kind: ServiceAccount
    name: nodeimage-daemon
    namespace: nodeimage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: virtual-node
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-node
  namespace: nodeimage-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodeimage-daemon
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nodeimage:nodes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: virtual-node
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
  name: nodeimage-node
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nodeimage:nodes
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeimage-daemon
  namespace: nodeimage-system
  labels:
    app.kubernetes.io/component: daemon
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeimage
      app.kubernetes.io/component: daemon
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: daemon
        app.kubernetes.io/instance: nodeimage
        app.kubernetes.io/name: nodeimage
    spec:
      serviceAccountName: nodeimage-daemon
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
        - key: nodeimage.dev/warming
          operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: type
                    operator: NotIn
                    values:
                      - virtual-kubelet
                  - key: eks.amazonaws.com/compute-type
                    operator: NotIn
                    values:
                      - fargate
                  - key: nodeimage.dev/daemon
                    operator: NotIn
                    values:
                      - "false"
      containers:
        - name: daemon
          args:
            - daemon
            - --backend=auto
            - --runtime-endpoint=/run/containerd/containerd.sock
            - --data-dir=/var/lib/nodeimage
            - --max-parallel-pulls=3
            - --max-disk-percent=80
            - --make-room=own
            - --metrics-address=[$(POD_IP)]:9712
            - --log-level=info
            - --peer-address=[$(POD_IP)]:9713
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: spec.nodeName
            - name: POD_IP
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: status.podIP
          image: nodeimage:0.2.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 20m
              memory: 160Mi
          ports:
            - name: metrics
              containerPort: 9712
              protocol: TCP
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile:
              type: RuntimeDefault
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop:
                - ALL
              add:
                - CHOWN
                - DAC_OVERRIDE
                - FOWNER
                - FSETID
                - MKNOD
                - SETFCAP
                - SYS_ADMIN
          volumeMounts:
            - name: host-9b030199
              mountPath: /etc/containerd
              mountPropagation: HostToContainer
              readOnly: true
            - name: host-39db1a8f
              mountPath: /run/containerd
              mountPropagation: HostToContainer
              readOnly: true
            - name: host-399dacdf
              mountPath: /var/lib/containerd
              mountPropagation: HostToContainer
            - name: host-2bfa4c5a
              mountPath: /var/lib/kubelet/config.json
              mountPropagation: HostToContainer
              readOnly: true
            - name: host-9792f02a
              mountPath: /var/lib/kubelet/image_manager
              mountPropagation: HostToContainer
              readOnly: true
            - name: host-46875057
              mountPath: /var/lib/nodeimage
              mountPropagation: HostToContainer
      volumes:
        - name: host-9b030199
          hostPath:
            path: /etc/containerd
            type: DirectoryOrCreate
        - name: host-39db1a8f
          hostPath:
            path: /run/containerd
            type: DirectoryOrCreate
        - name: host-399dacdf
          hostPath:
            path: /var/lib/containerd
            type: DirectoryOrCreate
        - name: host-2bfa4c5a
          hostPath:
            path: /var/lib/kubelet/config.json
            type: FileOrCreate
        - name: host-9792f02a
          hostPath:
            path: /var/lib/kubelet/image_manager
            type: DirectoryOrCreate
        - name: host-46875057
          hostPath:
            path: /var/lib/nodeimage
            type: DirectoryOrCreate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeimage-controller
  namespace: nodeimage-system
  labels:
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeimage
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: nodeimage
        app.kubernetes.io/name: nodeimage
    spec:
      serviceAccountName: nodeimage-controller
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: nodeimage.dev/warming
          operator: Exists
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: nodeimage
                    app.kubernetes.io/component: controller
      containers:
        - name: controller
          args:
            - controller
            - --metrics-address=:8080
            - --log-level=info
          image: nodeimage:0.2.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 20m
              memory: 192Mi
          ports:
            - name: metrics
              containerPort: 8080
              protocol: TCP
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            seccompProfile:
              type: RuntimeDefault
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-controller-nodes
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - ""
        apiVersions:
          - "*"
        resources:
          - nodes
        operations:
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-controller'
  variables:
    - name: sides
      expression: "[dyn(oldObject), dyn(object)]"
    - name: annotations
      expression: variables.sides.map(it, it.metadata.?annotations.orValue({}))
    - name: specs
      expression: variables.sides.map(it, it.?spec.orValue({}))
    - name: taints
      expression: variables.specs.map(it, it.?taints.orValue([]))
    - name: cordoned
      expression: variables.specs.map(it, it.?unschedulable.orValue(false))
    - name: marks
      expression: variables.annotations.map(it, it[?'nodeimage.dev/cordoned-by'].orValue(''))
  validations:
    - expression: object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences && variables.annotations.all(it, it.all(key, key == 'nodeimage.dev/cordoned-by' || variables.annotations[0][?key] == variables.annotations[1][?key])) && variables.specs.all(it, it.all(key, key in ['taints', 'unschedulable'] || variables.specs[0][?key] == variables.specs[1][?key]))
      reason: Forbidden
      message: the controller may change only a Node's start-up taint and its own cordon
    - expression: variables.taints[1] == variables.taints[0] || variables.taints[1] == variables.taints[0].filter(it, it.key != 'nodeimage.dev/warming')
      reason: Forbidden
      message: the controller may add no taint, and remove only nodeimage.dev/warming
    - expression: variables.cordoned[0] == variables.cordoned[1] && variables.marks[0] == variables.marks[1] || !variables.cordoned[0] && variables.cordoned[1] && variables.marks[1] != '' || variables.marks[0] != '' && !variables.cordoned[1] && variables.marks[1] == ''
      reason: Forbidden
      message: the controller may set and lift only a cordon that carries nodeimage.dev/cordoned-by
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-nodeimages
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - nodeimages
          - nodeimages/status
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    - name: is-a-node
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-daemon' || request.userInfo.username.startsWith('system:node:') || 'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: "request.userInfo.username.startsWith('system:node:') ? request.userInfo.username.substring(size('system:node:')) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: "[object, oldObject].all(it, it == null || (it.metadata.name == variables.node))"
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own NodeImage'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-nodetasks
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - nodetasks
          - nodetasks/status
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    - name: is-a-node
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-daemon' || request.userInfo.username.startsWith('system:node:') || 'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: "request.userInfo.username.startsWith('system:node:') ? request.userInfo.username.substring(size('system:node:')) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: "[object, oldObject].all(it, it == null || (it.spec.nodeName == variables.node))"
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own NodeTask'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-nodeinventories
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - nodeinventories
          - nodeinventories/status
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    - name: is-a-node
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-daemon' || request.userInfo.username.startsWith('system:node:') || 'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: "request.userInfo.username.startsWith('system:node:') ? request.userInfo.username.substring(size('system:node:')) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: "[object, oldObject].all(it, it == null || (it.metadata.name == variables.node))"
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own NodeInventory'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-imageevictions
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - imageevictions
          - imageevictions/status
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    - name: is-a-node
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-daemon' || request.userInfo.username.startsWith('system:node:') || 'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: "request.userInfo.username.startsWith('system:node:') ? request.userInfo.username.substring(size('system:node:')) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: "[object, oldObject].all(it, it == null || (it.spec.nodeName == variables.node))"
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own ImageEviction'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-leases
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: nodeimage-system
    resourceRules:
      - apiGroups:
          - coordination.k8s.io
        apiVersions:
          - "*"
        resources:
          - leases
          - leases/status
        operations:
          - CREATE
          - UPDATE
          - DELETE
        scope: "*"
  matchConditions:
    - name: is-a-node
      expression: request.userInfo.username == 'system:serviceaccount:nodeimage-system:nodeimage-daemon' || request.userInfo.username.startsWith('system:node:') || 'nodeimage:nodes' in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: "request.userInfo.username.startsWith('system:node:') ? request.userInfo.username.substring(size('system:node:')) : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]"
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: this user names no node; a daemon must use its pod's own token, and a host must be system:node:NAME
    - expression: "[object, oldObject].all(it, it == null || (it.?spec.?holderIdentity.orValue('') == variables.node && (size(variables.node) <= 236 ? it.metadata.name == 'nodeimage-daemon-' + variables.node : it.metadata.name.startsWith('nodeimage-daemon-' + variables.node.substring(0, 200)))))"
      reason: Forbidden
      messageExpression: "'the node ' + variables.node + ' may write only its own Lease'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-secrets-imagecaches
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - imagecaches
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:nodeimage-system:nodeimage-controller'
    - name: cannot-read-every-secret
      expression: "!authorizer.group('').resource('secrets').check('get').allowed()"
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: lists
      expression: "[dyn(variables.spec.?pullSecrets.orValue([]).filter(s, !(s in variables.old.?pullSecrets.orValue([])))), dyn(variables.spec.?workloads.orValue([]).filter(w, w.?usePullSecrets.orValue(true) && variables.spec != variables.old) .map(w, {'namespace': string(w.?namespace.orValue('')), 'name': ''}))]"
    - name: rest0
      expression: "variables.lists.map(each, each.map(s, (dyn(s)[?'namespace'].orValue('') == '' ? 'nodeimage-system' : string(dyn(s)['namespace'])) + '/' + string(dyn(s)['name'])).join(' ')).join(' ').split(' ').filter(s, s != '')"
    - name: rest1
      expression: variables.rest0.filter(s, s != variables.rest0[0])
    - name: rest2
      expression: variables.rest1.filter(s, s != variables.rest1[0])
    - name: rest3
      expression: variables.rest2.filter(s, s != variables.rest2[0])
    - name: rest4
      expression: variables.rest3.filter(s, s != variables.rest3[0])
    - name: rest5
      expression: variables.rest4.filter(s, s != variables.rest4[0])
    - name: rest6
      expression: variables.rest5.filter(s, s != variables.rest5[0])
    - name: rest7
      expression: variables.rest6.filter(s, s != variables.rest6[0])
    - name: rest8
      expression: variables.rest7.filter(s, s != variables.rest7[0])
    - name: rest9
      expression: variables.rest8.filter(s, s != variables.rest8[0])
    - name: rest10
      expression: variables.rest9.filter(s, s != variables.rest9[0])
    - name: rest11
      expression: variables.rest10.filter(s, s != variables.rest10[0])
    - name: rest12
      expression: variables.rest11.filter(s, s != variables.rest11[0])
    - name: rest13
      expression: variables.rest12.filter(s, s != variables.rest12[0])
    - name: rest14
      expression: variables.rest13.filter(s, s != variables.rest13[0])
    - name: rest15
      expression: variables.rest14.filter(s, s != variables.rest14[0])
    - name: rest16
      expression: variables.rest15.filter(s, s != variables.rest15[0])
  validations:
    - expression: size(variables.rest16) == 0
      reason: Forbidden
      message: one write may add at most 16 different Secrets; add the others in a second one
    - expression: size(variables.rest0) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest0[0].split('/')[0]).name(variables.rest0[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest0[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest0[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest0[0]"
    - expression: size(variables.rest1) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest1[0].split('/')[0]).name(variables.rest1[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest1[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest1[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest1[0]"
    - expression: size(variables.rest2) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest2[0].split('/')[0]).name(variables.rest2[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest2[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest2[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest2[0]"
    - expression: size(variables.rest3) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest3[0].split('/')[0]).name(variables.rest3[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest3[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest3[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest3[0]"
    - expression: size(variables.rest4) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest4[0].split('/')[0]).name(variables.rest4[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest4[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest4[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest4[0]"
    - expression: size(variables.rest5) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest5[0].split('/')[0]).name(variables.rest5[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest5[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest5[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest5[0]"
    - expression: size(variables.rest6) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest6[0].split('/')[0]).name(variables.rest6[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest6[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest6[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest6[0]"
    - expression: size(variables.rest7) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest7[0].split('/')[0]).name(variables.rest7[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest7[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest7[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest7[0]"
    - expression: size(variables.rest8) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest8[0].split('/')[0]).name(variables.rest8[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest8[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest8[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest8[0]"
    - expression: size(variables.rest9) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest9[0].split('/')[0]).name(variables.rest9[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest9[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest9[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest9[0]"
    - expression: size(variables.rest10) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest10[0].split('/')[0]).name(variables.rest10[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest10[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest10[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest10[0]"
    - expression: size(variables.rest11) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest11[0].split('/')[0]).name(variables.rest11[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest11[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest11[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest11[0]"
    - expression: size(variables.rest12) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest12[0].split('/')[0]).name(variables.rest12[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest12[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest12[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest12[0]"
    - expression: size(variables.rest13) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest13[0].split('/')[0]).name(variables.rest13[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest13[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest13[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest13[0]"
    - expression: size(variables.rest14) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest14[0].split('/')[0]).name(variables.rest14[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest14[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest14[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest14[0]"
    - expression: size(variables.rest15) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest15[0].split('/')[0]).name(variables.rest15[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest15[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest15[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest15[0]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-secrets-imageprepulljobs
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - imageprepulljobs
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:nodeimage-system:nodeimage-controller'
    - name: cannot-read-every-secret
      expression: "!authorizer.group('').resource('secrets').check('get').allowed()"
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: lists
      expression: "[[variables.spec.?imagePrePullTemplate.?imageSecrets.orValue('')] .filter(s, s != '' && s != variables.old.?imagePrePullTemplate.?imageSecrets.orValue('')) .map(s, {'namespace': s.split('/')[0], 'name': s.split('/')[1]})]"
    - name: rest0
      expression: "variables.lists.map(each, each.map(s, (dyn(s)[?'namespace'].orValue('') == '' ? 'nodeimage-system' : string(dyn(s)['namespace'])) + '/' + string(dyn(s)['name'])).join(' ')).join(' ').split(' ').filter(s, s != '')"
    - name: rest1
      expression: variables.rest0.filter(s, s != variables.rest0[0])
    - name: rest2
      expression: variables.rest1.filter(s, s != variables.rest1[0])
    - name: rest3
      expression: variables.rest2.filter(s, s != variables.rest2[0])
    - name: rest4
      expression: variables.rest3.filter(s, s != variables.rest3[0])
    - name: rest5
      expression: variables.rest4.filter(s, s != variables.rest4[0])
    - name: rest6
      expression: variables.rest5.filter(s, s != variables.rest5[0])
    - name: rest7
      expression: variables.rest6.filter(s, s != variables.rest6[0])
    - name: rest8
      expression: variables.rest7.filter(s, s != variables.rest7[0])
    - name: rest9
      expression: variables.rest8.filter(s, s != variables.rest8[0])
    - name: rest10
      expression: variables.rest9.filter(s, s != variables.rest9[0])
    - name: rest11
      expression: variables.rest10.filter(s, s != variables.rest10[0])
    - name: rest12
      expression: variables.rest11.filter(s, s != variables.rest11[0])
    - name: rest13
      expression: variables.rest12.filter(s, s != variables.rest12[0])
    - name: rest14
      expression: variables.rest13.filter(s, s != variables.rest13[0])
    - name: rest15
      expression: variables.rest14.filter(s, s != variables.rest14[0])
    - name: rest16
      expression: variables.rest15.filter(s, s != variables.rest15[0])
  validations:
    - expression: size(variables.rest16) == 0
      reason: Forbidden
      message: one write may add at most 16 different Secrets; add the others in a second one
    - expression: size(variables.rest0) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest0[0].split('/')[0]).name(variables.rest0[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest0[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest0[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest0[0]"
    - expression: size(variables.rest1) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest1[0].split('/')[0]).name(variables.rest1[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest1[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest1[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest1[0]"
    - expression: size(variables.rest2) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest2[0].split('/')[0]).name(variables.rest2[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest2[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest2[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest2[0]"
    - expression: size(variables.rest3) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest3[0].split('/')[0]).name(variables.rest3[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest3[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest3[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest3[0]"
    - expression: size(variables.rest4) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest4[0].split('/')[0]).name(variables.rest4[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest4[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest4[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest4[0]"
    - expression: size(variables.rest5) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest5[0].split('/')[0]).name(variables.rest5[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest5[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest5[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest5[0]"
    - expression: size(variables.rest6) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest6[0].split('/')[0]).name(variables.rest6[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest6[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest6[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest6[0]"
    - expression: size(variables.rest7) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest7[0].split('/')[0]).name(variables.rest7[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest7[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest7[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest7[0]"
    - expression: size(variables.rest8) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest8[0].split('/')[0]).name(variables.rest8[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest8[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest8[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest8[0]"
    - expression: size(variables.rest9) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest9[0].split('/')[0]).name(variables.rest9[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest9[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest9[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest9[0]"
    - expression: size(variables.rest10) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest10[0].split('/')[0]).name(variables.rest10[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest10[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest10[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest10[0]"
    - expression: size(variables.rest11) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest11[0].split('/')[0]).name(variables.rest11[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest11[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest11[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest11[0]"
    - expression: size(variables.rest12) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest12[0].split('/')[0]).name(variables.rest12[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest12[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest12[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest12[0]"
    - expression: size(variables.rest13) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest13[0].split('/')[0]).name(variables.rest13[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest13[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest13[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest13[0]"
    - expression: size(variables.rest14) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest14[0].split('/')[0]).name(variables.rest14[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest14[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest14[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest14[0]"
    - expression: size(variables.rest15) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest15[0].split('/')[0]).name(variables.rest15[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest15[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest15[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest15[0]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-secrets-namespacedimagecaches
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - namespacedimagecaches
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:nodeimage-system:nodeimage-controller'
    - name: cannot-read-every-secret
      expression: "!authorizer.group('').resource('secrets').check('get').allowed()"
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: lists
      expression: "[dyn(variables.spec.?pullSecrets.orValue([]).filter(s, !(s in variables.old.?pullSecrets.orValue([])))), dyn(variables.spec.?workloads.orValue([]).filter(w, w.?usePullSecrets.orValue(true) && variables.spec != variables.old) .map(w, {'namespace': string(w.?namespace.orValue('')), 'name': ''}))]"
    - name: rest0
      expression: "variables.lists.map(each, each.map(s, (dyn(s)[?'namespace'].orValue('') == '' ? request.namespace : string(dyn(s)['namespace'])) + '/' + string(dyn(s)['name'])).join(' ')).join(' ').split(' ').filter(s, s != '')"
    - name: rest1
      expression: variables.rest0.filter(s, s != variables.rest0[0])
    - name: rest2
      expression: variables.rest1.filter(s, s != variables.rest1[0])
    - name: rest3
      expression: variables.rest2.filter(s, s != variables.rest2[0])
    - name: rest4
      expression: variables.rest3.filter(s, s != variables.rest3[0])
    - name: rest5
      expression: variables.rest4.filter(s, s != variables.rest4[0])
    - name: rest6
      expression: variables.rest5.filter(s, s != variables.rest5[0])
    - name: rest7
      expression: variables.rest6.filter(s, s != variables.rest6[0])
    - name: rest8
      expression: variables.rest7.filter(s, s != variables.rest7[0])
    - name: rest9
      expression: variables.rest8.filter(s, s != variables.rest8[0])
    - name: rest10
      expression: variables.rest9.filter(s, s != variables.rest9[0])
    - name: rest11
      expression: variables.rest10.filter(s, s != variables.rest10[0])
    - name: rest12
      expression: variables.rest11.filter(s, s != variables.rest11[0])
    - name: rest13
      expression: variables.rest12.filter(s, s != variables.rest12[0])
    - name: rest14
      expression: variables.rest13.filter(s, s != variables.rest13[0])
    - name: rest15
      expression: variables.rest14.filter(s, s != variables.rest14[0])
    - name: rest16
      expression: variables.rest15.filter(s, s != variables.rest15[0])
  validations:
    - expression: size(variables.rest16) == 0
      reason: Forbidden
      message: one write may add at most 16 different Secrets; add the others in a second one
    - expression: size(variables.rest0) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest0[0].split('/')[0]).name(variables.rest0[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest0[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest0[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest0[0]"
    - expression: size(variables.rest1) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest1[0].split('/')[0]).name(variables.rest1[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest1[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest1[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest1[0]"
    - expression: size(variables.rest2) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest2[0].split('/')[0]).name(variables.rest2[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest2[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest2[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest2[0]"
    - expression: size(variables.rest3) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest3[0].split('/')[0]).name(variables.rest3[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest3[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest3[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest3[0]"
    - expression: size(variables.rest4) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest4[0].split('/')[0]).name(variables.rest4[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest4[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest4[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest4[0]"
    - expression: size(variables.rest5) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest5[0].split('/')[0]).name(variables.rest5[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest5[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest5[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest5[0]"
    - expression: size(variables.rest6) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest6[0].split('/')[0]).name(variables.rest6[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest6[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest6[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest6[0]"
    - expression: size(variables.rest7) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest7[0].split('/')[0]).name(variables.rest7[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest7[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest7[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest7[0]"
    - expression: size(variables.rest8) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest8[0].split('/')[0]).name(variables.rest8[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest8[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest8[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest8[0]"
    - expression: size(variables.rest9) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest9[0].split('/')[0]).name(variables.rest9[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest9[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest9[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest9[0]"
    - expression: size(variables.rest10) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest10[0].split('/')[0]).name(variables.rest10[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest10[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest10[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest10[0]"
    - expression: size(variables.rest11) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest11[0].split('/')[0]).name(variables.rest11[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest11[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest11[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest11[0]"
    - expression: size(variables.rest12) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest12[0].split('/')[0]).name(variables.rest12[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest12[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest12[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest12[0]"
    - expression: size(variables.rest13) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest13[0].split('/')[0]).name(variables.rest13[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest13[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest13[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest13[0]"
    - expression: size(variables.rest14) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest14[0].split('/')[0]).name(variables.rest14[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest14[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest14[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest14[0]"
    - expression: size(variables.rest15) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest15[0].split('/')[0]).name(variables.rest15[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest15[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest15[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest15[0]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-secrets-nodeimages
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - nodeimages
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  matchConditions:
    - name: is-not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:nodeimage-system:nodeimage-controller'
    - name: cannot-read-every-secret
      expression: "!authorizer.group('').resource('secrets').check('get').allowed()"
  variables:
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).?spec.orValue({})"
    - name: lists
      expression: variables.spec.?images.orValue({}).map(name, variables.spec.images[name].?pullSecrets.orValue([]) .filter(s, !(s in variables.old.?images[?name].?pullSecrets.orValue([])))) + variables.spec.?requests.orValue([]).map(r, r.?pullSecrets.orValue([]) .filter(s, !variables.old.?requests.orValue([]).exists(o, o.owner == r.owner && s in o.?pullSecrets.orValue([]))))
    - name: rest0
      expression: "variables.lists.map(each, each.map(s, (dyn(s)[?'namespace'].orValue('') == '' ? 'nodeimage-system' : string(dyn(s)['namespace'])) + '/' + string(dyn(s)['name'])).join(' ')).join(' ').split(' ').filter(s, s != '')"
    - name: rest1
      expression: variables.rest0.filter(s, s != variables.rest0[0])
    - name: rest2
      expression: variables.rest1.filter(s, s != variables.rest1[0])
    - name: rest3
      expression: variables.rest2.filter(s, s != variables.rest2[0])
    - name: rest4
      expression: variables.rest3.filter(s, s != variables.rest3[0])
    - name: rest5
      expression: variables.rest4.filter(s, s != variables.rest4[0])
    - name: rest6
      expression: variables.rest5.filter(s, s != variables.rest5[0])
    - name: rest7
      expression: variables.rest6.filter(s, s != variables.rest6[0])
    - name: rest8
      expression: variables.rest7.filter(s, s != variables.rest7[0])
    - name: rest9
      expression: variables.rest8.filter(s, s != variables.rest8[0])
    - name: rest10
      expression: variables.rest9.filter(s, s != variables.rest9[0])
    - name: rest11
      expression: variables.rest10.filter(s, s != variables.rest10[0])
    - name: rest12
      expression: variables.rest11.filter(s, s != variables.rest11[0])
    - name: rest13
      expression: variables.rest12.filter(s, s != variables.rest12[0])
    - name: rest14
      expression: variables.rest13.filter(s, s != variables.rest13[0])
    - name: rest15
      expression: variables.rest14.filter(s, s != variables.rest14[0])
    - name: rest16
      expression: variables.rest15.filter(s, s != variables.rest15[0])
  validations:
    - expression: size(variables.rest16) == 0
      reason: Forbidden
      message: one write may add at most 16 different Secrets; add the others in a second one
    - expression: size(variables.rest0) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest0[0].split('/')[0]).name(variables.rest0[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest0[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest0[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest0[0]"
    - expression: size(variables.rest1) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest1[0].split('/')[0]).name(variables.rest1[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest1[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest1[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest1[0]"
    - expression: size(variables.rest2) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest2[0].split('/')[0]).name(variables.rest2[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest2[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest2[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest2[0]"
    - expression: size(variables.rest3) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest3[0].split('/')[0]).name(variables.rest3[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest3[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest3[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest3[0]"
    - expression: size(variables.rest4) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest4[0].split('/')[0]).name(variables.rest4[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest4[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest4[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest4[0]"
    - expression: size(variables.rest5) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest5[0].split('/')[0]).name(variables.rest5[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest5[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest5[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest5[0]"
    - expression: size(variables.rest6) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest6[0].split('/')[0]).name(variables.rest6[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest6[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest6[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest6[0]"
    - expression: size(variables.rest7) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest7[0].split('/')[0]).name(variables.rest7[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest7[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest7[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest7[0]"
    - expression: size(variables.rest8) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest8[0].split('/')[0]).name(variables.rest8[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest8[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest8[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest8[0]"
    - expression: size(variables.rest9) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest9[0].split('/')[0]).name(variables.rest9[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest9[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest9[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest9[0]"
    - expression: size(variables.rest10) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest10[0].split('/')[0]).name(variables.rest10[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest10[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest10[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest10[0]"
    - expression: size(variables.rest11) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest11[0].split('/')[0]).name(variables.rest11[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest11[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest11[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest11[0]"
    - expression: size(variables.rest12) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest12[0].split('/')[0]).name(variables.rest12[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest12[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest12[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest12[0]"
    - expression: size(variables.rest13) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest13[0].split('/')[0]).name(variables.rest13[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest13[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest13[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest13[0]"
    - expression: size(variables.rest14) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest14[0].split('/')[0]).name(variables.rest14[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest14[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest14[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest14[0]"
    - expression: size(variables.rest15) == 0 || authorizer.group('').resource('secrets').namespace(variables.rest15[0].split('/')[0]).name(variables.rest15[0].split('/')[1]).check('get').allowed()
      reason: Forbidden
      messageExpression: "variables.rest15[0].endsWith('/') ? 'a workload brings its pull Secrets, and you cannot get the Secrets of ' + variables.rest15[0].split('/')[0] + '; set usePullSecrets: false on it' : 'you may name only Secrets that you can read, and you cannot get ' + variables.rest15[0]"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeimage-own-namespace
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - apiGroups:
          - nodeimage.dev
        apiVersions:
          - "*"
        resources:
          - namespacedimagecaches
        operations:
          - CREATE
          - UPDATE
        scope: "*"
  validations:
    - expression: oldObject != null && object.spec == oldObject.spec || object.spec.?pullSecrets.orValue([]).all(it, it.?namespace.orValue(request.namespace) == request.namespace) && object.spec.?workloads.orValue([]).all(it, it.?namespace.orValue(request.namespace) == request.namespace) && object.spec.?podSelector.?namespace.orValue(request.namespace) == request.namespace
      reason: Forbidden
      message: a NamespacedImageCache may name only the Secrets, workloads and pods of its own namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-controller-nodes
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-controller-nodes
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-nodeimages
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-nodeimages
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-nodetasks
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-nodetasks
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-nodeinventories
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-nodeinventories
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-imageevictions
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-imageevictions
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-leases
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-leases
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-secrets-imagecaches
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-secrets-imagecaches
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-secrets-imageprepulljobs
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-secrets-imageprepulljobs
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-secrets-namespacedimagecaches
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-secrets-namespacedimagecaches
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-secrets-nodeimages
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-secrets-nodeimages
  validationActions:
    - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeimage-own-namespace
  labels:
    app.kubernetes.io/component: policy
    app.kubernetes.io/instance: nodeimage
    app.kubernetes.io/name: nodeimage
spec:
  policyName: nodeimage-own-namespace
  validationActions:
    - Deny

# Argo CD runs these before each sync, and stops the sync if the Job fails.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: warm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
rules:
  - {apiGroups: [nodeimage.dev], resources: [namespacedimagecaches], verbs: [create, list, watch, patch, delete]}
  # A cache may name only Secrets that its author can read.
  - {apiGroups: [""], resources: [secrets], resourceNames: [registry], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: warm
  annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: warm}
subjects:
  - {kind: ServiceAccount, name: warm}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: warm
  annotations:
    argocd.argoproj.io/hook: PreSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation,HookSucceeded
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: warm
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: warm
          image: nodeimage
          # kustomization.yaml puts the Deployment's image in place of IMAGE. Add --selector if its pods keep to a pool.
          args: [warm, IMAGE, --pull-secret=registry]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

# To add a value: give it a default and a comment here, and a type in values.schema.json. Helm drops the default of
# a key that a user leaves blank, so list it under "required" unless it can do without. Then run "make generate",
# which renders config/default from this chart. Roles are not written here: see config/rbac.

image:
  # Required: where "make image" pushed it, such as registry.example.com/nodeimage.
  repository: ""
  # Unset, it is the chart's appVersion.
  tag: ""
  # sha256:..., which decides if it is set.
  digest: ""
  pullPolicy: IfNotPresent

# For pulling the image above: [{name: my-registry}].
imagePullSecrets: []

# The nodes' platform, which tells where the runtime, the kubelet and its credential plugins keep their files:
# containerd, eks, gke, aks, bottlerocket, talos, k3s, rke2, k0s, microk8s or crio.
preset: containerd

# Nodes of another platform than "preset". A node is in the first pool that selects it.
#   - {name: gpu, preset: bottlerocket, nodeSelector: {eks.amazonaws.com/nodegroup: gpu}}
# A pool may also have the keys of "daemon" from runtimeEndpoint to extraHostPaths. It shares only the other ones.
nodePools: []

# Pull Secrets outside the release's namespace that the daemons may read. Without names, it is all in that namespace.
#   - {namespace: team-a, names: [registry]}
pullSecrets: []

# The daemons' proxy for registries. Give them the same as the runtime has.
proxy:
  http: ""
  https: ""
  # Separated by commas. The API server is never reached through the proxy.
  noProxy: ""

# More certificate authorities for registries: PEM text, or a key of a ConfigMap in the release's namespace.
extraCA:
  pem: ""
  configMap: ""
  key: ca.crt

# debug, info, warn, error or silent.
logLevel: info

# Added to every object and pod of the release, but not to the CRDs.
commonLabels: {}

crds:
  # They are upgraded with the release, and kept when it is uninstalled.
  install: true

# Set one that you do not use to false, and its CRDs and rights are left out. Helm refuses that while it is in use.
features:
  # Process nodes, remote nodes and daemons on hosts: the rights of the group nodeimage:nodes.
  virtualNodes: true
  # NodeUpgradeJobs, and the controller's right to evict pods for their drains.
  upgrades: true
  # Taking other clusters' reports: EdgeClusters and ReportedObjects. A cluster that only reports needs neither.
  hub: true

admissionPolicies:
  # Without them, any node can write any other's status, an author can use any Secret that the daemons can read, and
  # the controller can change any part of a Node.
  enabled: true

controller:
  # One leads, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 192Mi}
  nodeSelector: {}
  # It also tolerates the start-up taint, nodeimage.dev/warming, which it removes.
  tolerations: []
  # Unset, replicas prefer different nodes.
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  # Flags of "nodeimage controller".
  extraArgs: []

daemon:
  # From here to credentialProvider, a value replaces the preset's. Paths are those on the node.
  # The runtime's socket, such as /run/containerd/containerd.sock.
  runtimeEndpoint: ""
  # The runtime's data, such as /var/lib/containerd.
  runtimeRoot: ""
  # The folders of its config, its hosts.toml files and the certificates that they name.
  runtimeConfigDirs: []
  # containerd 2's config.toml, within one of those folders.
  containerdConfig: ""
  # auto, containerd, or cri, which leaves each pull to the runtime and needs no capability. Unset, it is the preset's.
  backend: ""
  # The kubelet's --root-dir. Only its config.json and image_manager are mounted.
  kubeletRoot: ""
  # The SELinux type of the daemon's container, such as spc_t.
  seLinuxType: ""
  # The kubelet's credential provider plugins: its --image-credential-provider-config and -bin-dir.
  credentialProvider:
    config: ""
    binDir: ""
  # More of the node's files than the preset's: [{path: /etc/pki, readOnly: true}]. They must exist.
  extraHostPaths: []
  # Use the logins in the kubelet's config.json. A node without that file gets an empty one, which the kubelet ignores.
  kubeletLogins: true
  # The daemon's own records on the node.
  dataDir: /var/lib/nodeimage
  # None is for nodes whose root is not a shared mount.
  mountPropagation: HostToContainer
  # Before an uninstall: stops the daemons, and releases every image that they pinned.
  unpin: false
  maxParallelPulls: 3
  maxDiskPercent: 80
  # Which images that nothing wants may be removed so that a pull fits: own, unused or none. See docs/disk.md.
  makeRoom: own
  # On the node's own address, since the daemon uses the host's network.
  metricsPort: 9712
  # Nodes fetch layers from each other on this TCP port of their own address: see docs/peers.md.
  peers:
    enabled: true
    port: 9713
  # A CPU limit slows pulls, and also lowers the number of threads that unpack.
  resources:
    requests: {cpu: 20m, memory: 160Mi}
  nodeSelector: {}
  # It tolerates the start-up taint whatever this says.
  tolerations:
    - operator: Exists
  # It stays off virtual nodes, and those labelled nodeimage.dev/daemon=false, whatever this says.
  affinity: {}
  # system-node-critical gets the daemon onto full nodes.
  priorityClassName: ""
  # Nodes that are down count as unavailable. A maxSurge is refused.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  # Flags of "nodeimage daemon", such as --max-bandwidth=200M.
  extraArgs: []

# Reports this cluster to a hub: see docs/reporter.md.
reporter:
  enabled: false
  # The name that you gave "nodeimage fleet join".
  clusterName: ""
  # Where the reporter runs, out of the daemons' reach. You make it, with the Secret below and any imagePullSecrets.
  namespace: nodeimage-reporter
  # Its key "kubeconfig" holds what "nodeimage fleet join" printed. With "", put --json-lines in extraArgs.
  hubKubeconfigSecret: hub-kubeconfig
  # What to report, such as [nodes, nodeimages]. Empty is all.
  kinds: []
  namespaces: []
  resources:
    requests: {cpu: 20m, memory: 192Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  # Flags of "nodeimage reporter", such as --batch-seconds=30.
  extraArgs: []

# A Node whose pods run in another cluster: see docs/remote-node.md.
remoteNode:
  enabled: false
  nodeName: remote
  # Where its agent runs, out of the daemons' reach. You make it, with the Secret below and any imagePullSecrets.
  namespace: nodeimage-remote-node
  # Its key "kubeconfig" signs in to the remote cluster.
  kubeconfigSecret: remote-kubeconfig
  # Required: where pods in the remote cluster reach this cluster's API server.
  apiServer:
    host: ""
    port: 443
  # The tables of the node's TOML file, such as {node: {resources: {allocatable: {cpu: "100"}}}}.
  config: {}
  resources:
    requests: {cpu: 20m, memory: 192Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  # Flags of "nodeimage node", such as --node-label=site=far.
  extraArgs: []

monitoring:
  # These two need the Prometheus operator's CRDs. Their labels are for its selectors.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

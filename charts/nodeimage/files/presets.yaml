# Where each platform keeps its runtime and its kubelet. The keys are those of the chart's "daemon" values.
# Each preset gives only what differs from the first.
containerd:
  backend: auto
  runtimeEndpoint: /run/containerd/containerd.sock
  runtimeRoot: /var/lib/containerd
  # Nothing else under /etc: where that is read-only, a missing folder would keep the pod from starting.
  runtimeConfigDirs: [/etc/containerd]
  kubeletRoot: /var/lib/kubelet
  seLinuxType: spc_t
k3s:
  runtimeEndpoint: /run/k3s/containerd/containerd.sock
  runtimeRoot: /var/lib/rancher/k3s/agent/containerd
  runtimeConfigDirs: [/var/lib/rancher/k3s/agent/etc/containerd]
rke2:
  runtimeEndpoint: /run/k3s/containerd/containerd.sock
  runtimeRoot: /var/lib/rancher/rke2/agent/containerd
  runtimeConfigDirs: [/var/lib/rancher/rke2/agent/etc/containerd]
k0s:
  runtimeEndpoint: /run/k0s/containerd.sock
  runtimeRoot: /var/lib/k0s/containerd
  runtimeConfigDirs: [/etc/k0s, /etc/containerd]
  kubeletRoot: /var/lib/k0s/kubelet
microk8s:
  runtimeEndpoint: /var/snap/microk8s/common/run/containerd.sock
  runtimeRoot: /var/snap/microk8s/common/var/lib/containerd
  # Its config names the hosts folder by the snap's revision, so the folder of all revisions is mounted.
  runtimeConfigDirs: [/var/snap/microk8s]
  kubeletRoot: /var/snap/microk8s/common/var/lib/kubelet
crio:
  backend: cri
  runtimeEndpoint: /run/crio/crio.sock
  runtimeRoot: /var/lib/containers/storage
  runtimeConfigDirs: []
eks:
  runtimeConfigDirs: [/etc/containerd, /etc/docker/certs.d]
  credentialProvider:
    config: /etc/eks/image-credential-provider/config.json
    binDir: /etc/eks/image-credential-provider
gke:
  credentialProvider:
    config: /etc/srv/kubernetes/cri_auth_config.yaml
    binDir: /home/kubernetes/bin
aks:
  credentialProvider:
    config: /var/lib/kubelet/credential-provider-config.yaml
    binDir: /var/lib/kubelet/credential-provider
  # The plugin takes the node's identity from it.
  extraHostPaths: [{path: /etc/kubernetes/azure.json}]
bottlerocket:
  # Its policy lets no other type of container write the snapshotter's folder.
  seLinuxType: super_t
  credentialProvider:
    config: /etc/kubernetes/kubelet/credential-provider-config.yaml
    binDir: /usr/libexec/kubernetes/kubelet/plugins
  # The plugin's config names an AWS profile that is defined there.
  extraHostPaths: [{path: /root/.aws}]
talos:
  # /etc/containerd belongs to the containerd that runs Talos's own services.
  runtimeConfigDirs: [/etc/cri]
  containerdConfig: /etc/cri/containerd.toml
  # Its policy has no spc_t, and lets every pod write containerd's data.
  seLinuxType: ""
  credentialProvider:
    config: /etc/kubernetes/kubelet-credentialproviderconfig.yaml
    binDir: /usr/local/lib/kubelet/credentialproviders

# Where each distribution keeps its runtime. The keys are those of the chart's "daemon" values.
containerd:
  backend: auto
  runtimeEndpoint: /run/containerd/containerd.sock
  runtimeRoot: /var/lib/containerd
  runtimeConfigDirs: [/etc/containerd, /etc/docker/certs.d]
k3s:
  backend: auto
  runtimeEndpoint: /run/k3s/containerd/containerd.sock
  runtimeRoot: /var/lib/rancher/k3s/agent/containerd
  runtimeConfigDirs: [/var/lib/rancher/k3s/agent/etc/containerd]
rke2:
  backend: auto
  runtimeEndpoint: /run/k3s/containerd/containerd.sock
  runtimeRoot: /var/lib/rancher/rke2/agent/containerd
  runtimeConfigDirs: [/var/lib/rancher/rke2/agent/etc/containerd]
k0s:
  backend: auto
  runtimeEndpoint: /run/k0s/containerd.sock
  runtimeRoot: /var/lib/k0s/containerd
  runtimeConfigDirs: [/etc/k0s, /etc/containerd]
microk8s:
  backend: auto
  runtimeEndpoint: /var/snap/microk8s/common/run/containerd.sock
  runtimeRoot: /var/snap/microk8s/common/var/lib/containerd
  # Its config names the hosts folder by the snap's revision, so the folder of all revisions is mounted.
  runtimeConfigDirs: [/var/snap/microk8s]
crio:
  backend: cri
  runtimeEndpoint: /run/crio/crio.sock
  runtimeRoot: /var/lib/containers/storage
  runtimeConfigDirs: []

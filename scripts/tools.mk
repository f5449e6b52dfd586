# The programs that builds, tests and benchmarks run, at pinned versions under .tools/.
# A stamp is named after its package list, so a changed list installs again.

TOOLS := $(CURDIR)/.tools

PACKAGES_node         := nodejs=24.16.0 isa-l=2.32.1
PACKAGES_image        := crane=0.21.6
PACKAGES_cluster      := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 crane=0.21.6
PACKAGES_lab          := kubernetes-node=1.34.3 kubernetes-helm=4.2.0 skopeo=1.22.0
PACKAGES_process      := conmon=2.2.1 crun=1.27
PACKAGES_oras         := oras=1.2.3
PACKAGES_shells       := zsh=5.9 fish=4.6.0
PACKAGES_debian       := bookworm docker-registry runc containernetworking-plugins umoci busybox-static
PACKAGES_deploy       := bookworm buildah libdevmapper1.02.1 libgpgme11 libassuan0 prometheus lua5.1
PACKAGES_crun         := bookworm crun libyajl2
PACKAGES_iptables     := bookworm iptables libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0
PACKAGES_containerd-1 := trixie containerd
# No stable Debian release has containerd 2, nor has conda-forge, and forky keeps only its newest build of a package.
PACKAGES_containerd-2 := forky containerd=2.*

stamp = .tools/$(1)/.installed-$(firstword $(shell echo '$(PACKAGES_$(1))' | cksum))

NODE         := $(call stamp,node)
CRANE        := $(call stamp,image)
CLUSTER      := $(call stamp,cluster)
LAB          := $(call stamp,lab)
PROCESS      := $(call stamp,process)
ORAS         := $(call stamp,oras)
SHELLS       := $(call stamp,shells)
DEBIAN       := $(call stamp,debian)
DEPLOY       := $(call stamp,deploy)
CRUN         := $(call stamp,crun)
IPTABLES     := $(call stamp,iptables)
CONTAINERD_1 := $(call stamp,containerd-1)
CONTAINERD_2 := $(call stamp,containerd-2)
MODULES      := node_modules/.package-lock.json

export PATH := $(TOOLS)/node/bin:$(CURDIR)/node_modules/.bin:$(PATH)

$(NODE) $(CRANE) $(CLUSTER) $(LAB) $(PROCESS) $(SHELLS) $(ORAS):
	@scripts/conda-tools.sh "$(CURDIR)/$(@D)" $(PACKAGES_$(notdir $(@D)))
	@touch $@

$(DEBIAN) $(DEPLOY) $(CRUN) $(IPTABLES) $(CONTAINERD_1) $(CONTAINERD_2):
	@scripts/debian-tools.sh "$(CURDIR)/$(@D)" $(PACKAGES_$(notdir $(@D)))
	@touch $@

$(MODULES): package-lock.json | $(NODE)
	npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

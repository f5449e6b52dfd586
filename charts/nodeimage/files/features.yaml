# What goes when one of "features" is false. "resources" leave the CRDs and the roles' rules, as do the rules for
# "resourceNames". "roles" go whole, and so do the bindings of "groups".
virtualNodes:
  groups: ["nodeimage:nodes"]
  roles: [nodeimage-node-cluster-id]
upgrades:
  resources: [nodeupgradejobs, nodeupgradejobs/status, pods/eviction]
  roles: [nodeimage-upgrader]
hub:
  resources: [edgeclusters, edgeclusters/status, reportedobjects]
  resourceNames: [nodeimage-reporter]

# The series need the labels job (such as nodeimage-daemon) and node, which the chart's PodMonitor sets.
groups:
  - name: nodeimage
    rules:
      - alert: NodeImageNoLeader
        expr: absent(nodeimage_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No nodeimage controller leads.
          description: New nodes get no NodeImage, and caches and jobs stand still. Pulls that were asked for go on.
      - alert: NodeImageDaemonDown
        expr: up{job="nodeimage-daemon"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A nodeimage daemon does not answer.
          description: The daemon on {{ $labels.node }} cannot be scraped. Look at its pod.
      - alert: NodeImagePullsFailed
        expr: nodeimage_images{phase="Failed"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A node lacks images that it should have.
          description: '{{ $value }} images have failed. "kubectl describe nodeimage {{ $labels.node }}" says why.'
      - alert: NodeImagePullsStuck
        expr: nodeimage_images{phase="Waiting"} > 0 unless on (instance) nodeimage_pulls_in_flight > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Images wait, and nothing is being pulled.
          description: '{{ $value }} images wait, such as for the runtime or for disk space. "kubectl describe nodeimage {{ $labels.node }}" says why.'
      - alert: NodeImageCacheStalled
        expr: max by (cache) (nodeimage_cache_stalled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cache cannot get its images onto all its nodes.
          description: The cache {{ $labels.cache }} is Stalled. Its Ready condition says why.
      - alert: NodeImageCacheNotAdvancing
        expr: >-
          max by (cache) (nodeimage_cache_nodes{state=~"pulling|pending"}) > 0
          unless on (cache) changes(max by (cache) (nodeimage_cache_nodes{state="succeeded"})[10m:1m]) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: A cache's rollout stands still.
          description: No node has finished the cache {{ $labels.cache }} for two hours. "nodeimage status" says what its nodes wait for.
      - alert: NodeImagePinBudgetFull
        expr: nodeimage_pinned_bytes / (nodeimage_pin_budget_bytes > 0) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A node has little room left for pinned and private images.
          description: They take {{ $value | humanizePercentage }} of the budget on {{ $labels.node }}. Pin less, or raise --max-pinned-percent.
      - alert: NodeImageStatusWritesFailing
        expr: rate(nodeimage_status_writes_total{result="failed"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A daemon cannot write its status.
          description: The NodeImage of {{ $labels.node }} may be out of date. The daemon's log has the API server's answer.
      - alert: NodeImageReconcileErrors
        expr: sum by (controller) (rate(nodeimage_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The nodeimage controller keeps failing.
          description: Reconciles of {{ $labels.controller }} fail. The leader's log says why.
      - alert: NodeImageReporterDisconnected
        expr: nodeimage_reporter_hub_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The reporter cannot reach its hub.
          description: The hub's view of this cluster is out of date. The reporter's log says why.

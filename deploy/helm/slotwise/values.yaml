image:
  # Required. Build deploy/Dockerfile and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# You make both Secrets, so that no key passes through Helm. docs/deployment.md shows how.
secrets:
  # With tls.crt, tls.key and ca.crt. Default: RELEASE-tls.
  tls: ""
  # With tokens.toml, admin-token, learner-token, and perhaps llm-api-key. Default: RELEASE-tokens.
  tokens: ""

# formula, llm or llm-direct. The LLM's settings go under learner.settings.
reward: formula

# The controllers and their learner. The bridge below needs neither, and no Secret.
controllers: true

controller:
  replicas: 2
  # Keys of docs/configuration.md, such as max_cells or mode. They go into a ConfigMap, so no secrets.
  settings: {}
  # No CPU limit: a throttled controller misses dozens of slots in a row.
  resources:
    requests: {cpu: "1", memory: 1Gi}
  storage: {size: 2Gi, className: ""}
  nodeSelector: {}
  tolerations: []
  affinity: {}

learner:
  settings: {}
  resources:
    requests: {cpu: "1", memory: 2Gi}
  storage: {size: 20Gi, className: ""}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# `slotwise bridge kubernetes`, with a controller of its own inside it.
bridge:
  enabled: false
  # A dry run is not given the right to resize.
  dryRun: true
  # Keys of docs/kubernetes.md. `selector` is required; `namespace` is the release's by default.
  # Without `prometheus`, the bridge is also given the right to read the kubelets' metrics.
  file: {}
  # The name of a Secret whose key `token` is sent to Prometheus.
  prometheusSecret: ""
  # Keys of docs/configuration.md, such as policy.
  settings: {}
  resources:
    requests: {cpu: 100m, memory: 2Gi}
  storage: {size: 2Gi, className: ""}
  nodeSelector: {}
  tolerations: []
  affinity: {}

monitoring:
  # Needs the Prometheus Operator's resource types.
  serviceMonitor: false
  interval: 15s
  # By which your Prometheus selects ServiceMonitors and rules.
  labels: {}
  # For a PrometheusRule: --set-file monitoring.alerts=deploy/prometheus/alerts.yml
  alerts: ""

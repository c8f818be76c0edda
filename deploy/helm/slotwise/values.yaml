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

monitoring:
  # Needs the Prometheus Operator's resource types.
  serviceMonitor: false
  interval: 15s
  # By which your Prometheus selects ServiceMonitors and rules.
  labels: {}
  # For a PrometheusRule: --set-file monitoring.alerts=deploy/prometheus/alerts.yml
  alerts: ""

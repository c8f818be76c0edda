{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "slotwise.name" . }}
  labels: {{ mergeOverwrite (include "slotwise.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  # Names the job slotwise, as the alerts and dashboards expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "slotwise.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.monitoring.interval }}
      # The operator adds a label `service`, which would push aside that of the edge metrics.
      honorLabels: true
      relabelings:
        # A pod keeps its name over restarts, and not its address.
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance, action: replace}
{{- end }}
{{- with .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "slotwise.name" $ }}
  labels: {{ mergeOverwrite (include "slotwise.labels" $ | fromYaml) $.Values.monitoring.labels | toJson }}
spec: {{- . | nindent 2 }}
{{- end }}

{{/* What the pods of every role have in common. */}}

{{- define "slotwise.noSecrets" -}}
{{- range $key := list "token" "admin_token" "learner_token" "llm_api_key" }}
{{- if hasKey $.values.settings $key }}
{{- fail (printf "%s.settings.%s would be readable in a ConfigMap; put it in the Secret %s" $.role $key $.tokens) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "slotwise.pod" -}}
# Kubernetes would otherwise set SLOTWISE_* variables of its own.
enableServiceLinks: false
terminationGracePeriodSeconds: 90
imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
nodeSelector: {{ toJson .values.nodeSelector }}
tolerations: {{ toJson .values.tolerations }}
affinity: {{ toJson .values.affinity }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "slotwise.container" -}}
image: "{{ required "set image.repository to where you pushed the image" .root.Values.image.repository }}:{{ .root.Values.image.tag | default .root.Chart.AppVersion }}"
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
command: [slotwise]
startupProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 2
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
resources: {{ toJson .values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "slotwise.claim" -}}
volumeClaimTemplates:
  - metadata: {name: state}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storage.className }}
      storageClassName: {{ . | quote }}
      {{- end }}
      resources:
        requests: {storage: {{ .storage.size | quote }}}
{{- end }}

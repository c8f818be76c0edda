{{- if (.Values.bridge).enabled }}
{{- $values := .Values.bridge }}
{{- $name := printf "%s-bridge" (include "slotwise.name" .) }}
{{- $file := mergeOverwrite (dict "namespace" .Release.Namespace) $values.file }}
{{- if not (hasKey $file "selector") }}
{{- fail "set bridge.file.selector to the labels of the pods to resize, or to \"\" for all in the namespace" }}
{{- end }}
{{- if regexMatch "://[^/]*@" ($file.prometheus | default "") }}
{{- fail "a password in bridge.file.prometheus would be readable in a ConfigMap; use bridge.prometheusSecret" }}
{{- end }}
{{- include "slotwise.noSecrets" (dict "role" "bridge" "values" $values "tokens" "of the controllers") }}
{{- /* Two releases of one name may act on one namespace, or on the nodes. */}}
{{- $unique := printf "%s.%s" $name .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $unique }}
  namespace: {{ $file.namespace | quote }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
  {{- if not $values.dryRun }}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $unique }}
  namespace: {{ $file.namespace | quote }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $unique }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- if not $file.prometheus }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $unique }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $unique }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
data:
  kubernetes.toml: {{ toToml $file | quote }}
  settings.toml: {{ toToml $values.settings | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "slotwise.selector" . | nindent 4 }}
    app.kubernetes.io/component: bridge
  ports:
    - {name: http, port: 9464, targetPort: http}
---
# Never two at once, and with a volume, which holds the sizes that it must put back.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "slotwise.selector" . | nindent 6 }}
      app.kubernetes.io/component: bridge
  template:
    metadata:
      labels: {{- include "slotwise.labels" . | nindent 8 }}
        app.kubernetes.io/component: bridge
      annotations:
        checksum/settings: {{ print (toToml $file) (toToml $values.settings) | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "slotwise.pod" (dict "root" . "values" $values) | nindent 6 }}
      containers:
        - name: bridge
          {{- include "slotwise.container" (dict "root" . "values" $values) | nindent 10 }}
          args:
            - bridge
            - kubernetes
            - /run/slotwise/settings/kubernetes.toml
            - --embedded
            - --config=/run/slotwise/settings/settings.toml
            - --state-dir=/var/lib/slotwise/state
            - --status-seconds=600
            {{- if $values.dryRun }}
            - --dry-run
            {{- end }}
          env:
            - {name: SLOTWISE_HTTP, value: "0.0.0.0:9464"}
            {{- with $values.prometheusSecret }}
            - name: SLOTWISE_PROMETHEUS_TOKEN
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: token}}
            {{- end }}
          ports:
            - {name: http, containerPort: 9464}
          volumeMounts:
            - {name: state, mountPath: /var/lib/slotwise}
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /run/slotwise/settings, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: settings, configMap: {name: {{ $name }}}}
  {{- include "slotwise.claim" $values | nindent 2 }}
{{- end }}

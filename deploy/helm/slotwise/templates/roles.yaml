{{- /* The controllers and the learner have the same parts: settings, a headless Service, and pods with volumes. */}}
{{- $release := include "slotwise.name" . }}
{{- $tls := .Values.secrets.tls | default (printf "%s-tls" $release) }}
{{- $tokens := .Values.secrets.tokens | default (printf "%s-tokens" $release) }}
{{- range $role := ternary (list "controller" "learner") (list) (ne (toString .Values.controllers) "false") }}
{{- $values := index $.Values $role }}
{{- $name := printf "%s-%s" $release $role }}
{{- $decides := eq $role "controller" }}
{{- $grpc := ternary 50051 50052 $decides }}
{{- $http := ternary 9464 9465 $decides }}
{{- include "slotwise.noSecrets" (dict "role" $role "values" $values "tokens" $tokens) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" $ | nindent 4 }}
data:
  settings.toml: {{ toToml $values.settings | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" $ | nindent 4 }}
spec:
  # No load balancer: a cell's history lives in one controller, which its caller names.
  clusterIP: None
  # A restarted pod's name resolves at once, and not after its first probe.
  publishNotReadyAddresses: true
  selector: {{- include "slotwise.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  ports:
    - {name: grpc, port: {{ $grpc }}, targetPort: grpc}
    - {name: http, port: {{ $http }}, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "slotwise.labels" $ | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $values.replicas | default 1 }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "slotwise.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels: {{- include "slotwise.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations:
        checksum/settings: {{ toToml $values.settings | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      {{- include "slotwise.pod" (dict "root" $ "values" $values) | nindent 6 }}
      containers:
        - name: {{ $role }}
          {{- include "slotwise.container" (dict "root" $ "values" $values) | nindent 10 }}
          args:
            - {{ ternary "serve" "learner" $decides }}
            - --config=/run/slotwise/settings/settings.toml
            - --listen=0.0.0.0:{{ $grpc }}
            - --http=0.0.0.0:{{ $http }}
            # A folder inside the volume, whose own root has a lost+found that this user can't read.
            - --state-dir=/var/lib/slotwise/state
            - --tls-cert=/run/slotwise/tls/tls.crt
            - --tls-key=/run/slotwise/tls/tls.key
            - {{ printf "--reward=%s" $.Values.reward | quote }}
            {{- if $decides }}
            - --tokens-file=/run/slotwise/tokens/tokens.toml
            - --learner={{ $release }}-learner.{{ $.Release.Namespace }}.svc:50052
            {{- end }}
          env:
            {{- if $decides }}
            - name: SLOTWISE_CONTROLLER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SLOTWISE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $tokens }}, key: admin-token}}
            - name: SLOTWISE_LEARNER_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $tokens }}, key: learner-token}}
            - name: SLOTWISE_LEARNER_CA
              value: /run/slotwise/tls/ca.crt
            {{- else }}
            - name: SLOTWISE_TOKEN
              valueFrom: {secretKeyRef: {name: {{ $tokens }}, key: learner-token}}
            - name: SLOTWISE_LLM_API_KEY
              valueFrom: {secretKeyRef: {name: {{ $tokens }}, key: llm-api-key, optional: true}}
            {{- end }}
          ports:
            - {name: grpc, containerPort: {{ $grpc }}}
            - {name: http, containerPort: {{ $http }}}
          volumeMounts:
            - {name: state, mountPath: /var/lib/slotwise}
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /run/slotwise/settings, readOnly: true}
            - {name: tls, mountPath: /run/slotwise/tls, readOnly: true}
            {{- if $decides }}
            - {name: tokens, mountPath: /run/slotwise/tokens, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: settings, configMap: {name: {{ $name }}}}
        # 288 is mode 0440.
        - {name: tls, secret: {secretName: {{ $tls }}, defaultMode: 288}}
        {{- if $decides }}
        - name: tokens
          secret: {secretName: {{ $tokens }}, defaultMode: 288, items: [{key: tokens.toml, path: tokens.toml}]}
        {{- end }}
  {{- include "slotwise.claim" $values | nindent 2 }}
{{- end }}

{{- /* The controllers and the learner have the same parts: settings, a headless Service, and pods with volumes. */}}
{{- $release := include "slotwise.name" . }}
{{- $tls := .Values.secrets.tls | default (printf "%s-tls" $release) }}
{{- $tokens := .Values.secrets.tokens | default (printf "%s-tokens" $release) }}
{{- range $role := list "controller" "learner" }}
{{- $values := index $.Values $role }}
{{- $name := printf "%s-%s" $release $role }}
{{- $decides := eq $role "controller" }}
{{- $grpc := ternary 50051 50052 $decides }}
{{- $http := ternary 9464 9465 $decides }}
{{- range $key := list "token" "admin_token" "learner_token" "llm_api_key" }}
{{- if hasKey $values.settings $key }}
{{- fail (printf "%s.settings.%s would be readable in a ConfigMap; put it in the Secret %s" $role $key $tokens) }}
{{- end }}
{{- end }}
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
      # Kubernetes would otherwise set SLOTWISE_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ toJson $values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $role }}
          image: "{{ required "set image.repository to where you pushed the image" $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [slotwise]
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
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage.size | quote }}}
{{- end }}

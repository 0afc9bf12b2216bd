{{- include "hotserve.check" . }}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" (include "hotserve.ports" . | fromYaml).metrics }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "server" }}
{{- if eq .Values.dialect "torchserve" }}
  {{- $_ := set $annotations "checksum/config" (include "hotserve.properties" . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hotserve.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  progressDeadlineSeconds: {{ add .Values.server.startupSeconds 600 }}
  selector:
    matchLabels:
      {{- include "hotserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "hotserve.selector" . | fromYaml) .Values.podLabels | toJson }}
      annotations:
        {{- range $key, $value := mergeOverwrite $annotations .Values.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- /* The delay, the 30 s at most for accepted requests, and a margin. */}}
      terminationGracePeriodSeconds: {{ add .Values.server.stopDelaySeconds 35 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hotserve.selector" . | nindent 14 }}
      {{- if .Values.monitor.remotePath }}
      initContainers:
        - name: first-release
          {{- /* 3: the store is down, but the pod has a release from before its node restarted. */}}
          command: [sh, -c, 'hotserve monitor --once "$@" || [ $? = 3 ]', sh]
          {{- include "hotserve.monitor" . | nindent 10 }}
      {{- end }}
      containers:
        - {{ include "hotserve.server" . | indent 10 | trim }}
        {{- if .Values.monitor.remotePath }}
        - name: monitor
          command: [hotserve, monitor]
          {{- include "hotserve.monitor" . | nindent 10 }}
        {{- end }}
      volumes:
        - {{ merge (dict "name" "models") (.Values.modelVolume | default (dict "emptyDir" dict)) | toJson }}
        - {name: state, emptyDir: {}}
        - {name: server-tmp, emptyDir: {}}
        {{- if .Values.monitor.remotePath }}
        - {name: monitor-tmp, emptyDir: {}}
        {{- end }}
        {{- if eq .Values.dialect "torchserve" }}
        - {name: config, configMap: {name: {{ include "hotserve.name" . }}}}
        {{- end }}
        {{- range $name, $secret := dict "tls" .Values.tls.secret "tokens" .Values.tokens.secret "signing" .Values.monitor.publicKeySecret }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}  # 0440
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}

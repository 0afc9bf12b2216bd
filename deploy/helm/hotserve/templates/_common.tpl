{{- define "hotserve.name" -}}
{{ ternary .Release.Name (printf "%s-hotserve" .Release.Name) (contains "hotserve" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "hotserve.selector" -}}
app.kubernetes.io/name: hotserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hotserve.metadata" -}}
name: {{ include "hotserve.name" . }}
labels:
  {{- include "hotserve.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Each dialect's usual ones. */}}
{{- define "hotserve.ports" -}}
{{- get (dict
  "paddle" (dict "http" 9393 "grpc" 9394 "metrics" 19393)
  "triton" (dict "http" 8000 "grpc" 8001 "metrics" 8002)
  "torchserve" (dict "http" 8080 "grpc" 7070 "metrics" 8082)
) .Values.dialect | toYaml }}
{{- end }}

{{- define "hotserve.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What the schema cannot say clearly. A protection that is asked for must never be left off in silence. */}}
{{- define "hotserve.check" -}}
{{- if eq (empty .Values.monitor.remotePath) (empty .Values.modelVolume) }}
  {{- fail "give either monitor.remotePath or modelVolume" }}
{{- else if and .Values.monitor.publicKeySecret .Values.modelVolume }}
  {{- fail "monitor.publicKeySecret needs monitor.remotePath" }}
{{- else if and .Values.tls.verifyClients (not .Values.tls.secret) }}
  {{- fail "tls.verifyClients needs tls.secret" }}
{{- else if and .Values.tokens.admin (not .Values.tokens.secret) }}
  {{- fail "tokens.admin needs tokens.secret" }}
{{- else if and .Values.server.properties (ne .Values.dialect "torchserve") }}
  {{- fail "server.properties needs the dialect torchserve" }}
{{- end }}
{{- end }}

{{- define "hotserve.serverArgs" -}}
{{- $ports := include "hotserve.ports" . | fromYaml }}
{{- $server := .Values.server }}
{{- $between := ternary "_" "-" (eq .Values.dialect "paddle") }}
{{- if eq .Values.dialect "paddle" -}}
- serve
- --model=/models
- --port={{ $ports.http }}
- --grpc_port={{ $ports.grpc }}
- --metrics_host=0.0.0.0
- --metrics_port={{ $ports.metrics }}
{{- if $server.gpus }}
- --gpu_ids={{ until (int $server.gpus) | join "," }}
{{- end }}
{{- else if eq .Values.dialect "triton" -}}
- triton
- --model-repository=/models
- --http-port={{ $ports.http }}
- --grpc-port={{ $ports.grpc }}
- --metrics-port={{ $ports.metrics }}
{{- else -}}
- torchserve
- --start
- --foreground
- --ncs
- --model-store=/models
- --ts-config=/etc/hotserve/config/config.properties
{{- /* Each pod would make up keys of its own, which no client of the Service could know. */}}
- --disable-token-auth
{{- end }}
{{- $flags := dict "log_format" .Values.logFormat "stop_delay" $server.stopDelaySeconds }}
{{- if .Values.tls.secret }}
  {{- $_ := merge $flags (dict "tls_cert" "/etc/hotserve/tls/tls.crt" "tls_key" "/etc/hotserve/tls/tls.key") }}
{{- end }}
{{- if .Values.tls.verifyClients }}{{ $_ := set $flags "tls_client_ca" "/etc/hotserve/tls/ca.crt" }}{{ end }}
{{- if .Values.tokens.secret }}{{ $_ := set $flags "token_file" "/etc/hotserve/tokens/tokens" }}{{ end }}
{{- if .Values.tokens.admin }}{{ $_ := set $flags "admin_token_file" "/etc/hotserve/tokens/admin-tokens" }}{{ end }}
{{- range $name, $value := $flags }}
- --{{ replace "_" $between $name }}={{ $value }}
{{- end }}
{{- range $server.args }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The management ports stay on the pod's loopback. */}}
{{- define "hotserve.properties" -}}
{{- $ports := include "hotserve.ports" . | fromYaml -}}
load_models=all
{{- range $key, $value := .Values.server.properties }}
{{ $key }}={{ ternary (toString $value) (toJson $value) (kindIs "string" $value) | replace "\\" "\\\\" | replace "\n" "\\n" }}
{{- end }}
inference_address=http://0.0.0.0:{{ $ports.http }}
grpc_inference_address=0.0.0.0
grpc_inference_port={{ $ports.grpc }}
metrics_address=http://0.0.0.0:{{ $ports.metrics }}
{{- end }}

{{- define "hotserve.server" -}}
{{- $server := .Values.server -}}
name: server
{{ include "hotserve.container" . }}
command: [hotserve]
args:
  {{- include "hotserve.serverArgs" . | nindent 2 }}
env: {{ toJson $server.env }}
ports:
  {{- range $name, $port := include "hotserve.ports" . | fromYaml }}
  - {name: {{ $name }}, containerPort: {{ $port }}}
  {{- end }}
{{- /* These answer without TLS or a token, since a kubelet has neither. */}}
startupProbe:
  httpGet: {path: /v2/health/ready, port: http}
  periodSeconds: 2
  failureThreshold: {{ div $server.startupSeconds 2 }}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: http}
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 2
livenessProbe:
  httpGet: {path: /v2/health/live, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
{{- $resources := deepCopy $server.resources }}
{{- if $server.gpus }}
  {{- $_ := mergeOverwrite $resources (dict "limits" (dict $server.gpuResource $server.gpus)) }}
{{- end }}
resources: {{ toJson $resources }}
volumeMounts:
  - {name: models, mountPath: /models, readOnly: true}
  - {name: state, mountPath: /var/lib/hotserve}
  - {name: server-tmp, mountPath: /tmp}
  {{- if eq .Values.dialect "torchserve" }}
  - {name: config, mountPath: /etc/hotserve/config, readOnly: true}
  {{- end }}
  {{- if .Values.tls.secret }}
  - {name: tls, mountPath: /etc/hotserve/tls, readOnly: true}
  {{- end }}
  {{- if .Values.tokens.secret }}
  - {name: tokens, mountPath: /etc/hotserve/tokens, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

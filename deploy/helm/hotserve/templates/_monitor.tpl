{{/* What the init container and the sidecar share. Only they see the store's login. */}}
{{- define "hotserve.monitor" -}}
{{- $monitor := .Values.monitor -}}
{{ include "hotserve.container" . }}
args:
  - {{ printf "--remote_path=%s" $monitor.remotePath | quote }}
  - --local_path=/models
  - --log_format={{ .Values.logFormat }}
  {{- if $monitor.publicKeySecret }}
  - --public_key=/etc/hotserve/signing/public.pem
  {{- end }}
  {{- range $monitor.args }}
  - {{ quote . }}
  {{- end }}
{{- with $monitor.envSecret }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources: {{ toJson $monitor.resources }}
volumeMounts:
  - {name: models, mountPath: /models}
  - {name: monitor-tmp, mountPath: /tmp}
  {{- if $monitor.publicKeySecret }}
  - {name: signing, mountPath: /etc/hotserve/signing, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "hotserve.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "hotserve.name" . }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- range .Values.autoscaling.metrics }}
    - {{ toJson . }}
    {{- else }}
    {{- /* The server's alone: a monitor that unpacks a release is no reason for more pods. */}}
    - type: ContainerResource
      containerResource:
        name: cpu
        container: server
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
    {{- end }}
{{- end }}

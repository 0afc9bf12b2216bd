{{- if eq .Values.dialect "torchserve" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hotserve.metadata" . | nindent 2 }}
data:
  config.properties: |
    {{- include "hotserve.properties" . | nindent 4 }}
{{- end }}

{{- $ports := include "hotserve.ports" . | fromYaml }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hotserve.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "hotserve.selector" . | nindent 4 }}
  {{- /* Not the metrics: they are each pod's own, and need no token. */}}
  ports:
    - {name: http, port: {{ $ports.http }}, targetPort: http}
    - {name: grpc, port: {{ $ports.grpc }}, targetPort: grpc}

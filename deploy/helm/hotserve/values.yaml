# paddle, triton or torchserve
dialect: paddle

image:
  repository: hotserve  # built from the Dockerfile, and pushed to your registry
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2  # without autoscaling
logFormat: json  # or text

# The models come from a store that each pod follows, or from a volume that you fill. Give one of the two.
monitor:
  remotePath: ""  # as in s3://models/ocr
  args: []  # as in [--interval=5]
  # A Secret whose keys become the monitor's variables: AWS_ACCESS_KEY_ID, or a TOKEN for ${TOKEN} in a header.
  envSecret: ""
  # A Secret with a `public.pem`. Only releases that it signed are then accepted.
  publicKeySecret: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
modelVolume: {}  # as in {persistentVolumeClaim: {claimName: models}}

server:
  args: []  # more flags of the dialect's command
  env: []
  properties: {}  # for torchserve: more of config.properties
  resources:
    requests: {cpu: "1", memory: 2Gi}
  gpus: 0  # needs the image for GPUs
  gpuResource: nvidia.com/gpu
  startupSeconds: 600  # to load the first version
  stopDelaySeconds: 10  # a pod that stops serves on for this long, while its Service forgets it

tls:
  secret: ""  # with tls.crt and tls.key
  verifyClients: false  # against that Secret's ca.crt
tokens:
  secret: ""  # its key `tokens` has those that may predict, one on each line
  admin: false  # whether it also has `admin-tokens`

service:
  type: ClusterIP
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  cpuPercent: 70  # of the server's request
  metrics: []  # in place of the CPU, as a HorizontalPodAutoscaler takes them

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccountName: ""  # one of yours, such as one that has a cloud role
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}
# For every container, as for a store that is a mounted folder.
extraVolumes: []
extraVolumeMounts: []

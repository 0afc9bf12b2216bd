# serve deploy deploy/ray-serve.yaml
http_options:
  host: 127.0.0.1
  port: 8000
grpc_options:
  port: 9000
  grpc_servicer_functions: [serving.ray_serve.grpc_relay.add_services]
applications:
  - name: models
    route_prefix: /
    import_path: serving.ray_serve.application:build
    args:
      remote_path: s3://bucket/models
      monitor_flags: [--interval=5]
      command: triton
      server_flags: [--probation=30]
      replicas: 1
      max_replicas: 4
      cpus: 1

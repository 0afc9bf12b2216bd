http_port: 9999
rpc_port: 18090
# These two are for Paddle Serving, which runs the same script.
worker_num: 20
dag:
  is_thread_op: false

# web_service.py adds each op's model_config.
op:
  det:
    concurrency: 2
    local_service_conf: &cpu
      client_type: local_predictor
      device_type: 0  # for a GPU: 1, with devices: "0"
      thread_num: 1
      ir_optim: true
  cls:
    concurrency: 1
    local_service_conf: {<<: *cpu}
  rec:
    concurrency: 2
    local_service_conf: {<<: *cpu}

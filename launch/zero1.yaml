# DeepSpeed ZeRO-1 on every GPU of this machine: the optimiser's state is divided between them.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: auto
main_process_port: 0
same_network: true
deepspeed_config:
  zero_stage: 1
  offload_optimizer_device: none  # or cpu
  deepspeed_multinode_launcher: standard

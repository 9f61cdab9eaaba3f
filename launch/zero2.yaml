# DeepSpeed ZeRO-2 on every GPU of this machine: gradients and the optimiser's state are divided between them.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: auto
main_process_port: 0
same_network: true
deepspeed_config:
  zero_stage: 2
  offload_optimizer_device: none  # or cpu
  deepspeed_multinode_launcher: standard

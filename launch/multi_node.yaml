# DDP on two machines with eight GPUs each. Run it on both, adding --machine_rank and the first one's --main_process_ip.
# For other sizes add --num_machines and --num_processes, which counts the GPUs of all machines.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true

# DDP on every GPU of this machine. --num_processes chooses fewer.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: auto
main_process_port: 0

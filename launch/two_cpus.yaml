# Two processes on the CPU, over gloo. Accelerate's CPU types start only one, so this is a GPU launch that sees no GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: "-1,-1"
num_processes: 2
main_process_port: 0

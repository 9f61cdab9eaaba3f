# One GPU. The recipe's `precision` picks bfloat16 or float16 for it.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
use_cpu: false
num_processes: 1

# One RTX 2080 Ti. It has no bfloat16, so this is float16 with loss scaling.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
use_cpu: false
num_processes: 1
mixed_precision: fp16

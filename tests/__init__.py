import os

# Tests compare runs bit for bit, so they use the CPU. test_gpu.py gives the GPUs back to the processes that it starts.
GPUS = os.environ.get("CUDA_VISIBLE_DEVICES")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

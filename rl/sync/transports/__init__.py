"""How the bytes of a sync travel: CUDA IPC, NCCL or gloo."""

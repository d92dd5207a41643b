# Two machines of eight GPUs, with a shared output folder. On each one:
#   accelerate launch --config_file recipes/imagenet.yaml --main_process_ip FIRST --machine_rank RANK recipes/tables.py 5
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16
use_cpu: false

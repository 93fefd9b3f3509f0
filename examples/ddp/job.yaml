name: ddp
command: python train.py # or: torchrun train.py
environment: torch # one that an admin has named, with PyTorch in it
workers: 2
resources: {gpus: 1}
files:
  - train.py:.

name: two-spirals
command: python train.py
resources: {cpus: 1, memory: 256M}
env: {EPOCHS: 60}
time_limit: 10m
files:
  - train.py:.

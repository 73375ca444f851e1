epochs: 20
workers: 0
batch_size: 8
segment: 1024
save_every: 10
optim:
  lr: 2e-3
  halve_every: 60

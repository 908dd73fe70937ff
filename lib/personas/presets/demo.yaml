# What `personas demo` uses: fewer folds and a shorter training.
split:
  test_share: 0.2
pool:
  folds: 3
  grids:
    mlp: {max_iter: [20]}
pairs:
  per_row: 1
train:
  min_steps: 400

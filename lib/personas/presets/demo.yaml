# What `personas demo` uses: a smaller pool and a shorter training, but the rival at full strength.
split:
  test_share: 0.2
pool:
  folds: 2
  grids:
    catboost: {iterations: [400], learning_rate: [0.12]}
    mlp: {max_iter: [60]}
    random_forest: {n_estimators: [30], max_features: [0.6]}
    gradient_boosting: {max_depth: [7]}
    adaboost: {n_estimators: [10]}
    ransac: {max_trials: [5]}
    sgd: {alpha: [0.00001]}
    lasso: {alpha: [0.0001]}
pairs:
  per_row: 1
train:
  min_steps: 400
evaluate:
  rivals: [tuned_boosting]

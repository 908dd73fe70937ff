# Small models and a short training: for trying out a deployment, not for judging the method.
pool:
  cross_fit: false
  folds: 2
  grids:
    catboost: {iterations: [60], depth: [4], learning_rate: [0.2]}
    mlp: {max_iter: [40]}
    random_forest: {n_estimators: [10]}
    gradient_boosting: {n_estimators: [20], learning_rate: [0.3]}
    adaboost: {n_estimators: [5]}
    ransac: {max_trials: [5]}
    sgd: {alpha: [0.0001]}
    lasso: {alpha: [0.001]}
train:
  min_steps: 120
  anchor_rounds: 40
evaluate:
  forest_rows: 1000
  boosting_rounds: 20

# Tyrrell, Bergman, Jones and Beel (2020), with the settings of the authors' published code.
# A regressor's other parameters keep its library's defaults, and nothing is searched.
method: paper

columns:
  ignore:
    - collection_recovery_fee
    - emp_title
    - funded_amnt_inv
    - num_rev_tl_bal_gt_0
    - num_sats
    - out_prncp
    - out_prncp_inv
    - policy_code
    - url
  max_empty_share: 0.05
  drop_incomplete_rows: true

split:
  pool_share: 0.15
  pool_rows: 50000

pool:
  cross_fit: false
  published: true
  grids:
    catboost: {iterations: [643], depth: [6], learning_rate: [0.96]}
    random_forest: {n_estimators: [80], max_depth: [7]}
    gradient_boosting: {n_estimators: [10]}
    sgd: {alpha: [1.0e-6], tol: [1.0e-5]}
    lasso: {cv: [5]}

pairs:
  count: 2000000
  per_row: 1000
  # Squared distances that fit the authors' table of 74 columns. On another table, use quantiles:
  #   --set 'pairs.features={}' --set 'pairs.performance={}'
  features: {close: 2.5, far: 4.5, absolute: true}
  performance: {close: 0.2, far: 1.8, absolute: true}

train:
  layers: [40, 20, 20, 8]
  margin: 1

select:
  rule: vote
  k: [3, 5, 16, 32, 128]

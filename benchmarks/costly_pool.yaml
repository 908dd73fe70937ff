# Eight kernel regressors, which cost far more to run than the built-in pool.
pool:
  folds: 2
  regressors:
    svr_003_3: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.003, C: 3, epsilon: 0.01}}
    svr_003_30: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.003, C: 30, epsilon: 0.01}}
    svr_01_3: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.01, C: 3, epsilon: 0.01}}
    svr_01_30: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.01, C: 30, epsilon: 0.01}}
    svr_03_3: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.03, C: 3, epsilon: 0.01}}
    svr_03_30: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.03, C: 30, epsilon: 0.01}}
    svr_1_3: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.1, C: 3, epsilon: 0.01}}
    svr_1_30: {estimator: sklearn.svm.SVR, parameters: {gamma: 0.1, C: 30, epsilon: 0.01}}

"""Record how many rows each step takes from a table, however large that is.

These caps bound the driver's memory and a run's time. A cap on cells lowers the one on rows before
it, for a wide table. Users' own caps, such as `index.max_rows`, are in `config.py`.

Read a cap as `caps.NAME` where it is used. The forecast of a run's time then counts the same rows
as the run, and a test can lower every cap to make a small table take the paths of a large one.
"""

# Reading a table
INFERENCE_ROWS = 20_000  # from which each column's kind is inferred
INFERENCE_CELLS = 2_000_000
ENCODING_ROWS = 100_000  # from which the features' ranges and levels are learnt
ENCODING_CELLS = 8_000_000
TIME_SPLIT_ROWS = 200_000  # whose times place the cuts between the splits
EXTREME_LABEL_ROWS = 2_000  # at each end of the labels, when some look mistyped
SAMPLE_CELLS = 50_000_000  # of any sample that a later stage brings to the driver

# Fitting the pool
SMALL_TABLE_ROWS = 50_000  # train rows. With more, the strong members learn from a stream
SHARE_ROWS = 10_000_000  # of that stream, which one task boosts on at once
SHARE_CELLS = 150_000_000  # a task then needs about 3 GB
LEVEL_ROWS = 3_000_000  # in which the levels of a large table's categories are counted
LEVEL_CELLS = 50_000_000
SCREENING_ROWS = 200_000  # on which a quick model settles what the strong members learn from
LARGE_STOPPING_ROWS = 20_000  # on which a fit on the stream stops early
STOPPING_ROWS = 10_000  # on which a pool with a split of its own stops early
GRID_ROWS = 10_000  # if these cannot tell grid points apart, no more folds are tried
WEIGHED_ROWS = 30_000  # of train and of validation rows, for the ensemble's weights
PROBE_ROWS = 2_000  # on which users' fitted models are tried, and every member is timed
LEARNING_CURVE_ROWS = 10_000  # on which each point of the learning curve is measured
LEVEL_SERIES_ROWS = 200_000  # with --time, in which the level of each period is measured
ORIGIN_ROWS = 80_000  # of those, on which forecasts from earlier origins are tried
LOG_ROWS = 100_000  # of a log, to fill its gaps and to judge a router

# Training and indexing
PROBE_PAIRS = 50_000  # which set the margins between close and far pairs
VALIDATION_PAIRS = 10_000
SINGLE_BEST_ROWS = 250_000  # on which the algorithms are ranked
VALIDATION_ROWS = 40_000  # which make every choice, and calibrate
ENCODER_SAMPLE_ROWS = 50_000  # which stand in for the index while encoders are compared
BASELINE_TASK_ROWS = 5_000  # which one task puts to a baseline
INDEXING_TASK_ROWS = 110_000  # which one task sorts into the index's lists
NEIGHBOUR_CELLS = 200_000_000  # of the rows among which a large table's encoder finds neighbours
HELD_ROWS = 80_000  # of the validation and test rows, with which the served model is checked
BALANCE_ROWS = 1_000_000  # on which the total of the estimates is matched to that of the labels
PERSONA_ROWS = 12_000  # among which the personas are found
TOPIC_ROWS = 2_000  # whose words describe a persona of texts
COST_ROWS = 50_000  # from which costs are learnt, and the frontier is traced

# What a model keeps
OFFER_ROWS = 2_000  # validation rows, whose expected costs set a budget's usual rate
MONITOR_ROWS = 1_000  # of train and of validation rows, to compare new batches with
HOLDOUT_ROWS = 10_000  # on which a retrained model meets the published one
HOLDOUT_CELLS = 8_000_000
HASHED_ROWS = 5_000_000  # whose hashes let an update recognise them

# Reporting
SEGMENT_ROWS = 500_000  # test rows behind the figures of segments and personas
DESCRIPTION_ROWS = 10_000  # on which a persona's description is checked
SHOWN_PAIR_ROWS = 10_000  # from which pairs are drawn, if the encoder does not learn from them
PLOTTED_ROWS = 5_000  # validation rows in the report's figures
CURVE_ROWS = 100_000  # test rows behind its curves of gains and calibration

# Selecting and updating
BUDGET_ROWS = 20_000  # of a batch, to find the rate that meets its budget
DRIFT_ROWS = 5_000  # of a batch, in which broken columns are looked for
RECENT_LATE_ROWS = 5_000  # on which the guard measures the real loss
LATE_ROWS = 500_000  # which become neighbours
LATE_CELLS = 100_000_000
LATE_OUTCOME_ROWS = 5_000  # of each algorithm
LATE_OUTCOME_CELLS = 50_000_000

import numpy as np

from personas.embedding.encoder import Encoder
from personas.embedding.mining import BatchPlan, by_shard, in_order
from personas.spark.table import SparkTable
from personas.training.streams import Miner


def test_rows_from_uneven_partitions_make_the_batches_of_memory(spark, scratch):
    values = np.random.default_rng(0).normal(size=(3_001, 3)).astype(np.float32)
    encoder = Encoder([np.eye(2)], [np.zeros(2)])
    plan = BatchPlan.draw([encoder], values[:, :2], len(values), turns=11, seed=[0])
    packed = spark.sparkContext.parallelize(list(enumerate(map(bytes, values))), 7)
    miner = Miner(SparkTable(packed.toDF("key long, values binary")), 1, scratch)

    members = plan.members(values[:, :2], np.arange(len(values)))
    in_memory = [values[in_order(shard, plan.size)] for _, shard in by_shard(members)]
    on_spark = list(miner.batches(plan, columns=2, width=3))
    np.testing.assert_array_equal(np.vstack(on_spark), np.vstack(in_memory))

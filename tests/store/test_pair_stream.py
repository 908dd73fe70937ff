from contextlib import closing
from itertools import islice

import numpy as np

from personas.store.pair_stream import PairStream


def test_shards_come_back_whole_and_in_order_for_ever(tmp_path):
    stream = PairStream(str(tmp_path / "pairs #1 (new)"), shape=(2, 3))
    written = np.random.default_rng(0).random((3, 5, 2, 3), np.float32)
    for number in (2, 0, 1):
        stream.write_shard(number, written[number])
    with closing(stream.shards()) as shards:
        np.testing.assert_array_equal(list(islice(shards, 9)), np.tile(written, (3, 1, 1, 1)))

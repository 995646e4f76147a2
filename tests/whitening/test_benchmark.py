"""The training benchmark reads a CIFAR-10 folder, which nothing else here exercises."""

import numpy as np
import pytest

from benchmarks.whitening import tasks, training


def test_a_cifar10_folder_is_read_and_trained_on(tmp_path):
    records = np.random.default_rng(0).integers(0, 10, (6, 20, 3073), dtype=np.uint8)
    records[5, 0, 1 + 1024 + 2 * 32 + 5] = 255
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    for name, batch in zip(names, records, strict=True):
        batch.tofile(tmp_path / name)
    task = tasks.cifar10(tmp_path, "cpu")
    assert task.train[1].tolist() == records[:5, :, 0].ravel().tolist()
    assert (task.test[0] == 1).nonzero().tolist() == [[0, 1, 2, 5]]
    network, _ = training.train(task, training.VARIANTS["Solved, best floor"], 5, seed=0)
    assert 1 < training.evaluate(task, network)[0] < 4


def test_a_folder_without_the_batches_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="binary version"):
        tasks.cifar10(tmp_path, "cpu")

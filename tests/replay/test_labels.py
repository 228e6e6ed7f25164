from collections import Counter

import pytest
import torch
from tensordict import TensorDict

from trl_crl.replay import EpisodeBuffer, EpisodeStorage
from trl_crl.replay.labels import relabel, sample_by_label


def filled(seed):
    """A buffer that has dropped its oldest episodes, and the label of each step that it holds."""
    torch.manual_seed(seed)
    buffer = EpisodeBuffer(storage=EpisodeStorage(5, capacity=40))
    for serial in torch.arange(120).view(6, 4, 5):
        label, mask = torch.randint(3, (4, 1)).expand(4, 5) * 2, torch.arange(5) < torch.randint(1, 6, (4, 1))
        buffer.extend(TensorDict({"serial": serial, "label": label, "mask": mask}, [4, 5]))
    return buffer, held(buffer)


def held(buffer):
    stored = buffer[:]
    return dict(zip(*(stored[key][stored["mask"]].tolist() for key in ("serial", "label")), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_each_labels_steps_are_drawn_equally_often(seed):
    buffer, labels = filled(seed)
    used, counts, samples = sample_by_label(buffer, "label", 200)
    assert dict(zip(used.tolist(), counts.tolist(), strict=True)) == Counter(labels.values())
    for label, count, serials in zip(used, counts, samples["serial"], strict=True):
        drawn = Counter(serials.tolist())
        assert drawn.keys() == {serial for serial in labels if labels[serial] == label}
        assert all(abs(times - 200 / count) < 2 for times in drawn.values())


@pytest.mark.parametrize("seed", range(4))
def test_relabelling_touches_one_label_alone(seed):
    buffer, labels = filled(seed)
    relabel(buffer, "label", 2, 4)
    assert held(buffer) == {serial: 4 if label == 2 else label for serial, label in labels.items()}

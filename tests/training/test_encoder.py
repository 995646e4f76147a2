import numpy as np
import pytest

from calibrant.demo import lorenz63
from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import load_model
from calibrant_models.training import TrainingOptions, train_encoder

QUICK = TrainingOptions(steps=300, hidden=(32, 32))
STATES = lorenz63(1400)
SEEN, FRESH = STATES[:1000], STATES[1000:]


def trained(folder, trajectories, latents):
    train_encoder(folder / "codec", trajectories, latents, options=QUICK)
    return load_model(folder / "codec")


@pytest.mark.parametrize("latents", [4, 16])
def test_with_enough_latents_fresh_states_come_back_exactly(tmp_path, latents):
    def in_odd_units(states):
        return np.c_[states * [1e-6, 1, 1e6] + [0, 1e6, 0], np.full(len(states), 7.0)]

    codec, fresh = trained(tmp_path, np.split(in_odd_units(SEEN), 20), latents), in_odd_units(FRESH)
    assert codec.encode(fresh).shape == (len(fresh), latents)
    assert (abs(codec.decode(codec.encode(fresh)) - fresh) <= 1e-5 * fresh.std(0)).all()


def test_neighbours_in_the_latent_space_stay_together_for_longer(tmp_path):
    def later_distance(embed, lead=8):
        distances = np.linalg.norm(embed(FRESH[:-lead])[:, None] - embed(SEEN[:-lead]), axis=2)
        return np.linalg.norm(SEEN[distances.argmin(1) + lead] - FRESH[lead:], axis=1).mean()

    assert later_distance(trained(tmp_path, [SEEN], 16).encode) < later_distance(lambda states: states / SEEN.std(0))


def test_few_latents_decode_better_than_principal_components(tmp_path):
    phase = 0.1 * np.arange(600)[:, None]
    wave = np.exp(np.cos(phase - np.linspace(0, 6, 12)))
    codec, centred = trained(tmp_path, [wave], 2), wave - wave.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False).Vh[:2]
    assert abs(codec.decode(codec.encode(wave)) - wave).max() < abs(centred @ axes.T @ axes - centred).max() / 10


@pytest.mark.parametrize(
    ("trajectories", "latents", "cause"),
    [([SEEN], 0, "from 1 to 256"), ([SEEN[:9]], 4, "at least 16 steps"), ([SEEN, SEEN[:, :2]], 4, "same channels")],
)
def test_unusable_trajectories_are_refused(tmp_path, trajectories, latents, cause):
    with pytest.raises(InvalidInputError, match=cause):
        trained(tmp_path, trajectories, latents)

import numpy as np
import pytest

from support.bodies import NPZ, loaded, npz, refusal

TIME = np.arange(260)
WAVE = np.column_stack([np.sin(TIME / 3.7), 50 + 20 * np.cos(TIME / 3.7)])


def forecast(service, domain, steps=8, **fields):
    return np.array(service.ok("/predict", domain=domain, steps=steps, **fields)["outputs"])


def test_dynabase_is_the_published_formula(service, domain):
    states, ridge, exclusion = np.random.default_rng(0).normal(size=(60, 2)).cumsum(0), 0.3, 3
    options = {"standardize": False, "delays": 1, "convex": False, "ridge": ridge, "exclusion": exclusion}
    found = service.ok("/calibrate", domain=domain, trajectory=states, method="dynabase", options=options)

    def pulls(state, candidates):
        nearest = min(candidates, key=lambda index: np.linalg.norm(states[index] - state))
        return np.column_stack([states[nearest] - state, states[nearest + 1] - state])

    design = np.vstack([pulls(states[t], [j for j in range(59) if abs(j - t) > exclusion]) for t in range(59)])
    coefficients = np.linalg.solve(design.T @ design + ridge * np.eye(2), design.T @ np.diff(states, axis=0).ravel())
    np.testing.assert_allclose([found["diagnostics"]["alpha"], found["diagnostics"]["beta"]], coefficients, rtol=1e-9)
    rollout = [states[-1]]
    for _ in range(8):
        rollout.append(rollout[-1] + pulls(rollout[-1], range(59)) @ coefficients)
    np.testing.assert_allclose(forecast(service, domain), rollout[1:], rtol=1e-8)


def test_a_flat_list_is_a_scalar_series_and_may_have_gaps(service, domain):
    series = [None if step in (40, 41, 130) else value for step, value in enumerate(WAVE[:200, 0].tolist())]
    assert service.ok("/calibrate", domain=domain, trajectory=series)["warnings"]
    np.testing.assert_allclose(forecast(service, domain), WAVE[200:208, :1], atol=0.05)
    assert "only in a trajectory" in refusal(service.post("/predict", domain=domain, steps=1, history=series), 422)


def test_history_bands_paths_and_evaluation(service, domain):
    service.ok("/calibrate", domain=domain, trajectory=WAVE[:200], output_names=["angle", "speed"])
    swapped = {"history": WAVE[100:230, ::-1], "output_names": ["Speed", "angle"]}
    np.testing.assert_allclose(forecast(service, domain, **swapped), WAVE[230:238], atol=0.05)
    batch = forecast(service, domain, history=np.stack([WAVE[100:230], WAVE[110:240]]))
    np.testing.assert_allclose(batch, [WAVE[230:238], WAVE[240:248]], atol=0.05)

    body = npz(domain=domain, steps=8, interval=0.9, paths=5, seed=3)
    first, second = (service.http.post("/predict", content=body, headers=NPZ) for _ in range(2))
    answer = loaded(first)
    assert first.content == second.content and answer["paths"].shape == (5, 8, 2)
    assert np.all((answer["lower"] <= answer["outputs"]) & (answer["outputs"] <= answer["upper"]))

    score = service.ok("/evaluate", domain=domain, trajectory=WAVE[200:208])
    persistence = np.sqrt(np.mean((WAVE[200:208] - WAVE[199]) ** 2, axis=0))
    np.testing.assert_allclose(score["source_rmse_by_output"], persistence)
    assert score["error"] < 0.05 * score["source_error"]


def test_append_continues_a_trajectory_or_adds_others(service, domain):
    service.ok("/calibrate", domain=f"{domain}-all", trajectories=[WAVE[:120], WAVE[150:250]])
    service.ok("/calibrate", domain=domain, trajectory=WAVE[:100])
    service.ok("/calibrate", domain=domain, trajectory=WAVE[100:120], append=True)
    body = npz(domain=domain, append=True, **{"trajectories.0": WAVE[150:250]})
    assert service.http.post("/calibrate", content=body, headers=NPZ).json()["n_samples"] == 220
    np.testing.assert_array_equal(forecast(service, domain), forecast(service, f"{domain}-all"))
    np.testing.assert_allclose(forecast(service, domain), WAVE[250:258], atol=0.05)


def test_a_domain_refuses_another_time_step(service, domain):
    service.ok("/calibrate", domain=domain, trajectory=WAVE[:60], time_step="15 min")
    service.ok("/calibrate", domain=domain, trajectory=WAVE[60:70], append=True)
    service.ok(f"/models/forecast/domains/{domain}/refit")
    for route, fields in [
        ("/predict", {"history": WAVE[:70], "steps": 1}),
        ("/evaluate", {"trajectory": WAVE[70:80]}),
        ("/calibrate", {"trajectory": WAVE[70:80], "append": True}),
    ]:
        refused = service.post(route, domain=domain, time_step="1 h", **fields)
        assert "1 h in these rows, but 15 min in the domain: resample" in refusal(refused, 422)
        service.ok(route, domain=domain, time_step="900s", **fields)
    assert service.ok("/calibrate", domain=domain, trajectory=WAVE[:60], time_step="1 h")["version"] == 5


def test_time_steps_are_compared_only_in_one_unit(service, domain):
    def statuses(*steps):
        return [service.post("/predict", domain=domain, steps=1, time_step=step).status_code for step in steps]

    service.ok("/calibrate", domain=domain, trajectory=WAVE[:60])
    assert statuses("1 h", 3) == [200, 200]
    assert statuses(0, -1, "1", "1 parsec", "nan s", "1e999 d", True, [1]) == [422] * 8
    service.ok("/calibrate", domain=domain, trajectory=WAVE[60:70], append=True, time_step=31)
    assert statuses(31.1, 28, "1 h") == [200, 422, 200]
    service.ok("/calibrate", domain=domain, trajectory=WAVE[:60], time_step="31 d")
    assert statuses("28 d", "27 d", 3) == [200, 422, 200]


def test_external_inputs_drive_the_forecast(service, domain):
    drive, states = np.random.default_rng(0).normal(size=208), [0.0]
    for push in drive[1:]:
        states.append(0.8 * states[-1] + push)
    service.ok("/calibrate", domain=domain, trajectory=states[:200], inputs=drive[:200])
    np.testing.assert_allclose(forecast(service, domain, inputs=drive[200:])[:, 0], states[200:], atol=0.01)
    assert "with external inputs" in refusal(service.post("/predict", domain=domain, steps=8), 422)


def test_an_encoder_model_answers_in_the_users_units(service, domain):
    rows = [{"speed": speed, "angle": angle} for angle, speed in WAVE[:200].tolist()]
    service.ok("/calibrate", model="coded", domain=domain, trajectory=rows)
    np.testing.assert_allclose(forecast(service, domain, model="coded"), WAVE[200:208], atol=0.1)
    assert "2 are needed" in refusal(
        service.post("/calibrate", model="coded", domain=domain, trajectory=[[1]] * 9), 422
    )


def test_whiten_and_its_inverse(service, domain):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)) * [1e-3, 1, 10, 1e4] + 7
    query = {"model": "whiten", "domain": domain}
    service.ok("/calibrate", **query, inputs=rows[:50])
    best = service.ok("/calibrate", **query, inputs=rows[50:], append=True)["diagnostics"]["max_feasible_fidelity"]
    white = np.array(service.ok("/predict", **query, inputs=rows)["outputs"])
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=0.01)
    assert np.corrcoef(rows.T, white.T).diagonal(4).min() == pytest.approx(best, abs=1e-4)
    np.testing.assert_allclose(service.ok("/predict", **query, inputs=white, inverse=True)["outputs"], rows, rtol=1e-8)
    infeasible = service.post("/calibrate", **query, inputs=rows, options={"min_fidelity": 0.999})
    assert f"{best:.4f}"[:5] in refusal(infeasible, 422)

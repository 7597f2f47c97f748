import numpy as np
import pytest

pytest.importorskip("mujoco")

import dynaae_np as dynaae
from dynaae_np import gym
from tasks.legged import JOINT_COUNT, Fault, LeggedEnv
from tasks.legged_findings import summarize_findings

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (4, JOINT_COUNT))


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A directory with a stand-in for go1.xml: a floating trunk with twelve hinged limbs."""
    limbs = "".join(
        f'<body pos="{index / 10} 0 0"><joint name="joint{index}" axis="0 1 0" armature="0.05"/>'
        '<geom size="0.03" pos="0 0 -0.1"/></body>'
        for index in range(JOINT_COUNT)
    )
    servos = "".join(f'<position joint="joint{index}" kp="20"/>' for index in range(JOINT_COUNT))
    directory = tmp_path_factory.mktemp("legged")
    (directory / "go1.xml").write_text(
        '<mujoco><option gravity="0 0 0"><flag contact="disable"/></option><worldbody>'
        f'<body><freejoint/><geom size="0.1"/><site name="imu"/>{limbs}</body></worldbody>'
        f'<actuator>{servos}</actuator><keyframe><key name="home" '
        f'qpos="0 0 1 1 0 0 0 {"0.2 " * JOINT_COUNT}"/></keyframe></mujoco>'
    )
    return directory


def simulate(model_directory, faults, actions=ACTIONS):
    env = LeggedEnv(model_directory, "go1", faults)
    env.reset(seed=0)
    return [env.step(action)[0] for action in actions][-1]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault.UNITS, {"gyro", "angle", "rate"}),
        (Fault.IMU, {"gyro", "gravity"}),
        (Fault.NO_VELOCITY, {"velocity"}),
        (Fault.NOISE, {"velocity", "gyro", "gravity", "angle", "rate"}),
        (Fault.FILTER, {"rate"}),
    ],
)
def test_sensor_fault_changes_only_its_terms(model_directory, fault, expected):
    source = simulate(model_directory, [])
    target = simulate(model_directory, [fault])
    assert {key for key in source if not np.array_equal(source[key], target.get(key))} == expected


def test_rewired_joints_move_as_the_source_under_rewired_actions(model_directory):
    order = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]
    signs = np.where(np.arange(JOINT_COUNT) == 4, -1, 1)
    source = simulate(model_directory, [])
    faults = [Fault.JOINT_ORDER, Fault.JOINT_SIGN]
    target = simulate(model_directory, faults, signs * ACTIONS[:, order])
    for term in ("angle", "rate", "last_action"):
        np.testing.assert_allclose(target[term], signs * source[term][order])


def test_delay_postpones_the_motion_but_not_the_last_action(model_directory):
    source = simulate(model_directory, [], np.vstack([0 * ACTIONS[:2], ACTIONS[:2]]))
    target = simulate(model_directory, [Fault.DELAY])
    np.testing.assert_allclose(target["angle"], source["angle"])
    np.testing.assert_array_equal(target["last_action"], ACTIONS[-1])


def test_log_names_its_columns_in_the_order_of_the_policy(model_directory):
    log = gym.collect(LeggedEnv(model_directory, "go1"), 3)
    assert log.names[:45:9] == ("velocity[0]", "angle[0]", "angle[9]", "rate[6]", "last_action[3]")


@pytest.mark.parametrize(
    ("faults", "sensor", "delay", "expected"),
    [
        ([], {"name": "command[0]", "status": "assumed"}, 0, True),
        ([], {"name": "gyro[0]", "status": "changed"}, 0, False),
        ([Fault.DELAY], {"name": "last_action[0]", "status": "rebuilt"}, 2, True),
        ([Fault.DELAY], {"name": "gyro[0]", "status": "unchanged"}, 1, False),
        ([Fault.DELAY], {"name": "gyro[0]", "noise": 0.1}, 2, False),
        ([Fault.FILTER], {"name": "rate[0]", "status": "changed", "filter_memory": 0.6}, 0, True),
        ([Fault.FILTER], {"name": "rate[0]", "status": "changed"}, 0, False),
        ([Fault.NO_VELOCITY], {"name": "velocity[2]", "status": "estimated"}, 0, True),
        ([Fault.JOINT_SIGN], {"name": "angle[4]", "status": "changed"}, 0, True),
        ([Fault.JOINT_SIGN], {"name": "angle[5]", "status": "changed"}, 0, False),
        ([Fault.PHYSICS], {"name": "gyro[0]", "status": "unchanged"}, 0, False),
    ],
)
def test_report_must_name_each_fault_and_no_other(faults, sensor, delay, expected):
    report = dynaae.Report("", sensors=[sensor], delay=delay)
    assert summarize_findings(report, "go1", faults)["faults_named"] is expected

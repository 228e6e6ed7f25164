"""Point with Gaussian noise on each reward, of a fiftieth of the goal's radius."""

from trl_crl.envs import PointReacher


class NoisyPoint(PointReacher):
    def _move(self, action, goal):
        position, reward = super()._move(action, goal)
        return position, reward + reward.new_tensor(self.rng.normal(0, self.goal_radius / 50, reward.shape))

"""One SAC, and the wiring of encoders that makes it each of the paper's agents."""

from trl_crl.agents.agent import Agent, Conditioned
from trl_crl.agents.exploration import Exploration, Openings
from trl_crl.agents.policy import Policy
from trl_crl.agents.scaling import Scaling
from trl_crl.agents.wiring import Role, Wiring

__all__ = ["Agent", "Conditioned", "Exploration", "Openings", "Policy", "Role", "Scaling", "Wiring"]

"""The settings of the auxiliary tasks, which the actor-critics and Q-learning share."""

from greenroom.core.config import Config
from greenroom.core.errors import UsageError
from greenroom.core.settings import Group, NonNegative, setting
from greenroom.core.spec import Spec
from greenroom.learner.algorithm import ONE_DISCRETE


class AuxiliaryTasks(Group):
    pixel_control: NonNegative = setting(
        0.0, "The scale of the pixel-control loss; 0 is off.", group="auxiliary tasks"
    )

    @classmethod
    def check(cls, config: Config, spec: Spec) -> None:
        if config.as_group(cls).pixel_control and not (spec.has_images and ONE_DISCRETE.includes(spec)):
            raise UsageError("pixel_control needs an image in the observation and one Discrete action.")

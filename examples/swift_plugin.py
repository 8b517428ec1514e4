"""swift rlhf --rlhf_type grpo --external_plugins examples/swift_plugin.py --reward_funcs detection_smooth ..."""

from swift.rewards import orms

from object_detection_vl.trainers.ms_swift import register

register(orms)

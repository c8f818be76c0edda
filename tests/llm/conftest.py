from support.rewards import judge, make_reward  # noqa: F401
from support.service import start_service  # noqa: F401

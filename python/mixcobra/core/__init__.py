"""The components of the estimators, and their factories."""

from .adapters import *  # noqa: F403
from .aggregators import *  # noqa: F403
from .cv import *  # noqa: F403
from .distances import *  # noqa: F403
from .estimators import *  # noqa: F403
from .kernels import *  # noqa: F403
from .losses import *  # noqa: F403
from .normalizers import *  # noqa: F403
from .optimizers import *  # noqa: F403
from .splitters import *  # noqa: F403
from .wrappers import *  # noqa: F403

"""How limits hold over all workers. `outlast.admission.contract` has what a backend needs."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.admission.contract import Admission
from outlast.admission.database import DatabaseAdmission
from outlast.admission.memory import MemoryAdmission

if TYPE_CHECKING:
    from outlast.admission.redis.backend import RedisAdmission

__all__ = ["Admission", "DatabaseAdmission", "MemoryAdmission", "RedisAdmission"]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"RedisAdmission": ".redis.backend"})

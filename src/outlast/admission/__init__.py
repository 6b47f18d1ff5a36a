"""How limits hold over all workers. `outlast.admission.contract` has what a backend needs."""

from typing import TYPE_CHECKING

from outlast.admission.contract import Admission
from outlast.admission.database import DatabaseAdmission
from outlast.admission.memory import MemoryAdmission

if TYPE_CHECKING:
    from outlast.admission.redis.backend import RedisAdmission

__all__ = ["Admission", "DatabaseAdmission", "MemoryAdmission", "RedisAdmission"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name != "RedisAdmission":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from outlast.admission.redis.backend import RedisAdmission

        return RedisAdmission

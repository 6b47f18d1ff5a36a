"""How limits hold over all workers. `outlast.admission.contract` has what a backend needs."""

from outlast.admission.contract import Admission
from outlast.admission.database import DatabaseAdmission

__all__ = ["Admission", "DatabaseAdmission"]

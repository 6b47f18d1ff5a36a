"""How limits hold over all workers. `outlast.admission.contract` has what a backend needs."""

from outlast.admission.contract import Admission

__all__ = ["Admission"]

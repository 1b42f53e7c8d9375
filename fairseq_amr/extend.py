"""The names that an extension uses. Importing this module also loads the plugin."""

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.experiment.systems import SYSTEMS, System
from fairseq_amr.modules.graph_encoders import GRAPH_ENCODERS, batch_edges
from fairseq_amr.modules.integration import INTEGRATIONS
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed

__all__ = [
    "GraphBatch",
    "Packed",
    "StackShape",
    "System",
    "batch_edges",
    "register_graph_encoder",
    "register_integration",
    "register_system",
]

register_integration = INTEGRATIONS.register
register_graph_encoder = GRAPH_ENCODERS.register


def register_system(name: str, system: System) -> None:
    SYSTEMS.register(name)(system)
